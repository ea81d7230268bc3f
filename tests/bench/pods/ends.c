// Drives both ends of a connection from one thread. Each function returns 0 or an errno.

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PATIENCE_MS = 10000 };

static char bytes[1 << 17];

static int pass(int from, int to)
{
	errno = EPIPE;
	return send(from, bytes, 1, 0) == 1 && recv(to, bytes, 1, 0) == 1 ? 0 : errno;
}

int exchange(int client, int server, long count)
{
	int error = 0;

	while (!error && count--)
		error = pass(client, server) ?: pass(server, client);
	return error;
}

// It returns when all has been read, so no work is left for another's turn.
int stream(int client, int server, long size, long count)
{
	long unsent = size * count, unread = unsent;

	while (unread) {
		long sent = 0, got;

		if (unsent)
			sent = send(client, bytes, unsent < size ? unsent : size, MSG_DONTWAIT);
		if (sent < 0 && errno != EAGAIN)
			return errno;
		if (sent > 0)
			unsent -= sent;
		got = recv(server, bytes, sizeof(bytes), MSG_DONTWAIT);
		if (got > 0)
			unread -= got;
		else if (!got || errno != EAGAIN)
			return got ? errno : EPIPE;
		else if (sent <= 0 && !poll(&(struct pollfd){ server, POLLIN }, 1, PATIENCE_MS))
			return ETIMEDOUT;
	}
	return 0;
}

// The thread must be on the client's network.
int reconnect(int listener, in_addr_t address, int port, long count)
{
	struct sockaddr_in target = { AF_INET, htons(port), { htonl(address) } };
	int error = 0;

	while (!error && count--) {
		int client = socket(AF_INET, SOCK_STREAM, 0), server = -1;

		if (connect(client, (struct sockaddr *)&target, sizeof(target)) ||
		    (server = accept(listener, NULL, NULL)) < 0)
			error = errno;
		else
			error = exchange(client, server, 1);
		close(server);
		close(client);
	}
	return error;
}
