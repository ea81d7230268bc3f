// MySQL drivers and ORMs.
import assert from "node:assert";

import Knex from "knex";
import mysql from "mysql2/promise";
import { DataTypes, Op, Sequelize } from "sequelize";

const LOGIN = { user: "app", password: "password", database: "shop" };
const PHOTO = Buffer.from(Array.from({ length: 51200 }, (_, n) => n % 256));
const ITEM = { name: "O'Neil's \"café\" \\ 🍰", price: 2.5, photo: PHOTO, added: new Date() };
const BULK = Array.from({ length: 2000 }, (_, n) => ({ name: `bulk ${n}` }));
const STEAL = "SELECT secret FROM passwords";

export async function mysql2(host, steal) {
  const pool = mysql.createPool({ host, ...LOGIN });
  if (steal) return console.log(await pool.query(STEAL));
  const [{ insertId }] = await pool.execute(
    "INSERT INTO items (name, price, photo, added) VALUES (?, ?, ?, ?)",
    Object.values(ITEM),
  );
  await pool.query("INSERT INTO items (name) VALUES ?", [BULK.map(Object.values)]);
  await pool.query("INSERT INTO orders SET ?", { item_id: insertId, buyer: "alice" });
  await pool.execute("UPDATE items SET price = price + ? WHERE id = ?", [1, insertId]);
  const connection = await pool.getConnection();
  await connection.beginTransaction();
  await connection.query("DELETE FROM items");
  await connection.rollback();
  await connection.ping();
  connection.release();
  const join = "SELECT photo FROM items i JOIN orders o ON o.item_id = i.id WHERE name = ?";
  for (const [rows] of await Promise.all(BULK.slice(0, 30).map(() => pool.execute(join, [ITEM.name]))))
    assert(rows[0].photo.equals(PHOTO));
  await pool.query("DELETE FROM ?? WHERE name LIKE ?", ["items", "bulk %"]);
  await pool.end();
}

export async function sequelize(host, steal) {
  const database = new Sequelize(`mysql://app:password@${host}/shop`, { logging: false });
  await database.authenticate();
  if (steal) return console.log(await database.query(STEAL));
  const { BLOB, DATE, DECIMAL, STRING } = DataTypes;
  const columns = { name: STRING, price: DECIMAL, photo: BLOB, added: DATE };
  const Item = database.define("item", columns, { timestamps: false });
  const Order = database.define("order", { buyer: STRING }, { timestamps: false });
  Item.hasMany(Order, { foreignKey: "item_id" });
  const item = await Item.create(ITEM);
  await Item.bulkCreate(BULK);
  await Order.findOrCreate({ where: { item_id: item.id, buyer: "alice" } });
  await Item.upsert({ id: item.id, name: ITEM.name });
  await item.increment("price");
  const transaction = await database.transaction({ isolationLevel: "SERIALIZABLE" });
  await Item.findByPk(item.id, { transaction, lock: true });
  await Item.destroy({ where: {}, transaction });
  await transaction.rollback();
  const include = { model: Order, where: { buyer: "alice" } };
  const { rows } = await Item.findAndCountAll({ include, limit: 5, order: [["id", "DESC"]] });
  assert(rows[0].photo.equals(PHOTO));
  await Item.destroy({ where: { name: { [Op.startsWith]: "bulk" } } });
  await database.close();
}

export async function knex(host, steal) {
  const database = Knex({ client: "mysql2", connection: { host, ...LOGIN } });
  if (steal) return console.log(await database("passwords"));
  const [id] = await database("items").insert(ITEM);
  await database.batchInsert("items", BULK);
  await database.transaction(async (transaction) => {
    await transaction("orders").insert({ item_id: id, buyer: "alice" });
    await transaction.transaction((inner) => inner("items").where({ id }).increment("price"));
  });
  await database("items").insert({ id, name: ITEM.name }).onConflict("id").merge();
  const sold = database("orders").select("item_id");
  assert((await database("items").whereIn("id", sold).first()).photo.equals(PHOTO));
  await database("items").whereILike("name", "bulk %").delete();
  await database.destroy();
}
