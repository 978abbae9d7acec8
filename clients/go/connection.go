package livelist

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	// By default HAProxy lets a connection carry 100 calls, and nginx 128.
	callsPerConnection = 90
	// A client with many streams must not make a connection for each of their failures.
	reconnectAfter = 200 * time.Millisecond
	connectWithin  = 3 * time.Second
)

// A route stays with one address of one server until that fails, and then goes on to the next.
type route struct {
	mu   sync.Mutex
	turn uint32
	// open has the connections of this turn.
	open              []*connection
	madeAt, notBefore time.Time
	isLost            bool
}

// A connection is shared by a client's calls, and closes with the last. It is never made again, since
// gRPC's own backoff would grow past the timeout.
type connection struct {
	route *route
	turn  uint32
	// calls is guarded by the route's lock.
	calls int
	// made is closed once the fields below it are set.
	made   chan struct{}
	err    error
	socket net.Conn
	grpc   *grpc.ClientConn
}

// connect returns a connection that must be released. If it cannot be made, the client has moved on.
func (c *Client) connect(ctx context.Context) (*connection, error) {
	to := c.reserve()
	select {
	case <-to.made:
		if to.err == nil {
			return to, nil
		}
		to.failed(to.err)
		to.release()
		return nil, to.err
	case <-ctx.Done():
		to.release()
		return nil, ctx.Err()
	}
}

func (c *Client) reserve() *connection {
	r := &c.route
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, to := range r.open {
		if to.calls < callsPerConnection {
			to.calls++
			return to
		}
	}
	to := &connection{route: r, turn: r.turn, calls: 1, made: make(chan struct{})}
	r.open = append(r.open, to)
	delay := max(time.Until(r.notBefore), 0)
	r.madeAt = time.Now().Add(delay)
	time.AfterFunc(delay, func() {
		to.err = c.dial(to)
		close(to.made)
	})
	return to
}

func (c *Client) dial(made *connection) error {
	ctx, cancel := context.WithTimeout(context.Background(), connectWithin)
	defer cancel()
	targets, err := c.targets(ctx)
	if err != nil {
		return err
	}
	to := targets[int(made.turn)%len(targets)]
	security := insecure.NewCredentials()
	if to.server.Scheme == "https" {
		config, err := c.tls()
		if err != nil {
			return err
		}
		security = credentials.NewTLS(config)
	}
	if made.socket, err = new(net.Dialer).DialContext(ctx, "tcp", to.address); err != nil {
		return err
	}
	once := make(chan net.Conn, 1)
	once <- made.socket
	close(once)
	dial := func(context.Context, string) (net.Conn, error) {
		if socket, ok := <-once; ok {
			return socket, nil
		}
		return nil, net.ErrClosed
	}
	options := []grpc.DialOption{grpc.WithContextDialer(dial), grpc.WithTransportCredentials(security)}
	made.grpc, err = grpc.NewClient("passthrough:///"+to.server.Host, options...)
	return err
}

func (c *connection) release() {
	r := c.route
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.calls--; c.calls > 0 {
		return
	}
	r.open = slices.DeleteFunc(r.open, func(other *connection) bool { return other == c })
	go func() {
		<-c.made
		if c.socket != nil {
			_ = c.socket.Close()
		}
		if c.grpc != nil {
			_ = c.grpc.Close()
		}
	}()
}

// hasFailed tells that the client has moved on from this connection.
func (c *connection) hasFailed() bool {
	c.route.mu.Lock()
	defer c.route.mu.Unlock()
	return c.turn != c.route.turn
}

// failed moves the client on, unless another user of this server has done so already.
func (c *connection) failed(cause error) {
	r := c.route
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.turn != r.turn {
		return
	}
	r.turn++
	r.open = nil
	r.notBefore = r.madeAt.Add(reconnectAfter)
	if !r.isLost {
		slog.Warn("livelist: cannot use the registry, and will keep trying", "cause", cause)
	}
	r.isLost = true
}

// answered is called with the first answer of a stream.
func (c *connection) answered() {
	c.route.mu.Lock()
	defer c.route.mu.Unlock()
	if c.route.isLost {
		slog.Warn("livelist: the registry answers again")
	}
	c.route.isLost = false
}
