package livelist

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// firstPatience is for a first answer, until a server has said how often it speaks.
const firstPatience = 5 * time.Second

func (c *Client) withToken(ctx context.Context) context.Context {
	if c.config.Token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.config.Token)
}

// call makes one call, on the connection that the client is using.
func (c *Client) call(ctx context.Context, call func(context.Context, *grpc.ClientConn, grpc.CallOption) error) error {
	to, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer to.release()
	var trailer metadata.MD
	err = call(c.withToken(ctx), to.grpc, grpc.Trailer(&trailer))
	return errorOf(err, trailer)
}

// A stream is a two-way call. Only one goroutine may send on it.
type stream[Request, Reply any] struct {
	*connection
	call grpc.BidiStreamingClient[Request, Reply]
	// replies is closed at the end of the call, when err says why.
	replies chan *Reply
	err     error
	end     func()
}

type starter[Request, Reply any] func(context.Context, *grpc.ClientConn) (grpc.BidiStreamingClient[Request, Reply], error)

// open returns once the connection can take requests. The stream outlives ctx.
func open[Request, Reply any](ctx context.Context, c *Client, patience time.Duration, start starter[Request, Reply]) (*stream[Request, Reply], error) {
	to, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	own, cancel := context.WithCancel(c.withToken(context.WithoutCancel(ctx)))
	s := &stream[Request, Reply]{connection: to, replies: make(chan *Reply, 1)}
	s.end = sync.OnceFunc(func() {
		cancel()
		to.release()
	})
	// A frozen server still accepts connections.
	defer time.AfterFunc(patience, cancel).Stop()
	defer context.AfterFunc(ctx, cancel)()
	if s.call, err = start(own, to.grpc); err != nil {
		if own.Err() != nil {
			err = errSilent
		}
		if ctx.Err() == nil {
			s.failed(err)
		}
		s.end()
		return nil, err
	}
	go s.read(own)
	return s, nil
}

func (s *stream[Request, Reply]) read(ctx context.Context) {
	defer close(s.replies)
	for {
		reply, err := s.call.Recv()
		if err != nil {
			s.err = errorOf(err, s.call.Trailer())
			return
		}
		select {
		case s.replies <- reply:
		case <-ctx.Done():
		}
	}
}

// send leaves an error to show as the end of the replies, which has the cause.
func (s *stream[Request, Reply]) send(request *Request) { _ = s.call.Send(request) }

// pauses are random, and grow from 50 ms to at most 2 s.
type pauses struct{ longest time.Duration }

func (p *pauses) wait(ctx context.Context) {
	p.longest = min(max(2*p.longest, 100*time.Millisecond), 2*time.Second)
	select {
	case <-time.After(p.longest/2 + rand.N(p.longest/2)):
	case <-ctx.Done():
	}
}

// keepTrying runs one session after another, until ctx is done or one is refused. A session tells
// whether it got going. If not, the next pause is longer.
func keepTrying(ctx context.Context, session func() (bool, error)) {
	var between pauses
	for ctx.Err() == nil {
		gotGoing, err := session()
		if isRefusal(err) {
			return
		}
		if gotGoing {
			between = pauses{}
		}
		between.wait(ctx)
	}
}

func randomID() uint64 { return rand.Uint64() | 1 }

func millis(count uint32) time.Duration { return time.Duration(count) * time.Millisecond }

// poke wakes whoever waits on a channel with room for one.
func poke(news chan struct{}) {
	select {
	case news <- struct{}{}:
	default:
	}
}
