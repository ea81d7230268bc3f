import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.Id;
import jakarta.persistence.ManyToOne;
import org.hibernate.cfg.Configuration;

/** Hibernate makes its own tables, and then compares them with its model. */
class Migrations {
    @Entity(name = "Post")
    static class Post {
        // On MariaDB the ids come from a sequence.
        @Id @GeneratedValue Long id;
        @ManyToOne Post parent;
        String title;
    }

    static void withHibernate() {
        for (var action : new String[] {"update", "update", "validate"}) {
            var configuration = new Configuration()
                .addAnnotatedClass(Post.class)
                .setProperty("hibernate.hbm2ddl.auto", action)
                .setProperty(
                    "jakarta.persistence.jdbc.url",
                    Databases.url("mariadb").replace("/shop", "/blog"));
            try (var factory = configuration.buildSessionFactory()) {
                factory.inTransaction(session -> session.persist(new Post()));
            }
        }
    }
}
