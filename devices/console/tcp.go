package console

import (
	"context"
	"errors"
	"net"
	"time"
)

// OpenTCP connects to a console server, such as ser2net in raw mode.
func OpenTCP(ctx context.Context, address string) (Conn, error) {
	// A server that loses power says nothing, so only probes find that it is gone.
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 5}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		// Not wrapped: callers must not take this timeout for their own deadline.
		return nil, errors.New(err.Error() + "; check the address, and that the server is running")
	}
	return conn.(*net.TCPConn), nil
}
