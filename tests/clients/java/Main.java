/** java Main ADDRESS CLIENT work|steal */
public class Main {
    static String host;
    static boolean steal;

    public static void main(String[] arguments) throws Exception {
        host = arguments[0];
        steal = arguments[2].equals("steal");
        // Some libraries' threads would keep a failed program alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        switch (arguments[1]) {
            case "httpclient" -> Web.withJdk();
            case "apache" -> Web.withApache();
            case "okhttp" -> Web.withOkHttp();
            case "connectorj" -> Databases.withDriver("mysql");
            case "mariadb" -> Databases.withDriver("mariadb");
            case "hibernate" -> Databases.withHibernate();
            case "hbm2ddl" -> Migrations.withHibernate();
            case "amqp" -> Queues.withClient();
            default -> throw new IllegalArgumentException(arguments[1]);
        }
        System.exit(0);
    }

    static void expect(boolean holds, Object what) {
        if (!holds) throw new AssertionError(what);
    }
}
