import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.time.OffsetDateTime;
import java.util.UUID;

/** Emits inside a PostgreSQL transaction, with JDBC. The argument is the database's JDBC URL. */
public final class Emit {
    private Emit() {}

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            execute(connection, "create table if not exists tickets (id bigint primary key)");
            connection.setAutoCommit(false);
            openTicket(connection, 101);
            connection.commit();

            openTicket(connection, 102);
            connection.rollback(); // Nobody hears of ticket 102.
        }
    }

    private static void openTicket(Connection connection, long ticketId) throws SQLException {
        String data = "{\"ticketId\": " + ticketId + "}";
        execute(connection, "insert into tickets (id) values (?)", ticketId);
        execute(connection, "select outpour.emit(?, ?, key => ?, headers => ?, idempotency_key => ?)",
                "ticket.created", data, ticketId, "{\"origin\": \"jdbc\"}", UUID.randomUUID());
        execute(connection, "select outpour.emit(?, ?, key => ?, deliver_at => ?)",
                "ticket.overdue", data, UUID.randomUUID(), OffsetDateTime.now().plusDays(1));
    }

    private static void execute(Connection connection, String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int nth = 0; nth < values.length; nth++) {
                statement.setObject(nth + 1, values[nth]);
            }
            statement.execute();
        }
    }
}
