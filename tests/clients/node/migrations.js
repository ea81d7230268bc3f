// ORMs that make their own tables, and then change them.
import Knex from "knex";
import { DataTypes, Sequelize } from "sequelize";

export async function sequelize_sync(host) {
  const database = new Sequelize(`mysql://app:password@${host}/blog`, { logging: false });
  const title = { type: DataTypes.STRING, unique: true };
  const Post = database.define("post", { title, state: DataTypes.ENUM("draft", "public") });
  Post.belongsTo(database.define("author", {}));
  await database.sync();
  await database.sync({ alter: true });
  await database.close();
}

export async function knex_migrate(host) {
  const database = Knex({ client: "mysql2", connection: `mysql://app:password@${host}/blog` });
  const migration = {
    async up({ schema }) {
      await schema.createTable("posts", (table) => {
        table.increments();
        table.string("name").unique();
        table.timestamps(true, true);
      });
      await database.schema.alterTable("posts", (table) => table.renameColumn("name", "title"));
    },
    down: ({ schema }) => schema.dropTable("posts"),
  };
  const migrationSource = {
    getMigrations: async () => [migration],
    getMigrationName: () => "posts",
    getMigration: async (found) => found,
  };
  await database.migrate.latest({ migrationSource });
  await database.migrate.rollback({ migrationSource });
  await database.migrate.latest({ migrationSource });
  await database.destroy();
}
