import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;
import jakarta.persistence.LockModeType;
import jakarta.persistence.ManyToOne;
import jakarta.persistence.Table;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.Statement;
import java.time.LocalDateTime;
import java.util.Arrays;
import org.hibernate.cfg.Configuration;

/** MySQL drivers and ORMs. */
class Databases {
    static final String NAME = "O'Neil's \"café\" \\ 🍰";
    static final String STEAL = "SELECT secret FROM passwords";
    static final byte[] PHOTO = "\0\u00ff'\\".repeat(12800).getBytes(StandardCharsets.ISO_8859_1);

    static String url(String scheme) {
        return "jdbc:" + scheme + "://" + Main.host + "/shop?user=app&password=password";
    }

    static void withDriver(String scheme) throws Exception {
        try (var database = DriverManager.getConnection(url(scheme))) {
            var plain = database.createStatement();
            if (Main.steal) {
                var rows = plain.executeQuery(STEAL);
                while (rows.next()) System.out.println(rows.getString(1));
                return;
            }
            // What a pool does with a new connection.
            Main.expect(database.isValid(5) && !database.isReadOnly(), "a usable connection");
            database.getTransactionIsolation();
            database.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
            database.setReadOnly(false);
            database.setAutoCommit(false);

            var add = database.prepareStatement(
                "INSERT INTO items (name, price, photo, added) VALUES (?, ?, ?, ?)",
                Statement.RETURN_GENERATED_KEYS);
            add.setString(1, NAME);
            add.setBigDecimal(2, new BigDecimal("2.50"));
            add.setBytes(3, PHOTO);
            add.setObject(4, LocalDateTime.now());
            add.executeUpdate();
            var keys = add.getGeneratedKeys();
            keys.next();
            var id = keys.getInt(1);
            var bulk = database.prepareStatement("INSERT INTO items (name) VALUES (?)");
            for (int n = 0; n < 2000; n++) {
                bulk.setString(1, "bulk " + n);
                bulk.addBatch();
            }
            bulk.executeBatch();
            plain.executeUpdate("INSERT INTO orders (item_id, buyer) VALUES (" + id + ", 'alice')");
            plain.setQueryTimeout(30);
            plain.executeUpdate("UPDATE items SET price = price + 1 WHERE id = " + id);
            var savepoint = database.setSavepoint();
            plain.executeUpdate("DELETE FROM items");
            database.rollback(savepoint);
            var join = database.prepareStatement(
                "SELECT photo FROM items i JOIN orders o ON o.item_id = i.id WHERE name = ?");
            join.setString(1, NAME);
            join.setMaxRows(10);
            var rows = join.executeQuery();
            Main.expect(rows.next() && Arrays.equals(rows.getBytes(1), PHOTO), "the photo");
            plain.executeUpdate("DELETE FROM items WHERE name LIKE 'bulk %'");
            plain.getWarnings();
            database.commit();
        }
    }

    @Entity(name = "Item")
    @Table(name = "items")
    static class Item {
        @Id @GeneratedValue(strategy = GenerationType.IDENTITY) Integer id;
        String name;
        BigDecimal price;
        byte[] photo;
        LocalDateTime added;
    }

    @Entity(name = "Sale")
    @Table(name = "orders")
    static class Sale {
        @Id @GeneratedValue(strategy = GenerationType.IDENTITY) Integer id;
        @ManyToOne Item item;
        String buyer;
    }

    static void withHibernate() {
        var configuration = new Configuration()
            .addAnnotatedClasses(Item.class, Sale.class)
            .setProperty("jakarta.persistence.jdbc.url", url("mariadb"));
        try (var factory = configuration.buildSessionFactory()) {
            if (Main.steal) {
                factory.inSession(session -> System.out.println(
                    session.createNativeQuery(STEAL, String.class).list()));
                return;
            }
            factory.inTransaction(session -> {
                var sale = new Sale();
                sale.buyer = "alice";
                sale.item = new Item();
                sale.item.name = NAME;
                sale.item.price = new BigDecimal("2.50");
                sale.item.photo = PHOTO;
                sale.item.added = LocalDateTime.now();
                session.persist(sale.item);
                session.persist(sale);
                for (int n = 0; n < 200; n++) {
                    var item = new Item();
                    item.name = "bulk " + n;
                    session.persist(item);
                }
            });
            factory.inTransaction(session -> {
                var item = session
                    .createQuery("from Sale s join fetch s.item where s.buyer = :who", Sale.class)
                    .setParameter("who", "alice")
                    .setMaxResults(1)
                    .getSingleResult()
                    .item;
                Main.expect(Arrays.equals(item.photo, PHOTO), "the photo");
                session.lock(item, LockModeType.PESSIMISTIC_WRITE);
                item.price = item.price.add(BigDecimal.ONE);
                session.createMutationQuery("delete Item where name like 'bulk %'").executeUpdate();
            });
        }
    }
}
