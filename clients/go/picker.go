package livelist

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	pb "livelist/v1"
)

const (
	// A picker with no list looks for a healthy server this long, before it takes a list that is stale.
	staleAfter = 3 * time.Second
	mostHeld   = 1000
)

var (
	// ErrNoAddress tells that the app's list is empty.
	ErrNoAddress = errors.New("livelist: the app has no address")
	// ErrClosed tells that the picker has been closed.
	ErrClosed = errors.New("livelist: the picker is closed")
)

// Query says what to pick from.
type Query struct {
	App string
	// Selector keeps only the instances that have all these labels.
	Selector map[string]string
	// Prefer does the same for as long as there are any.
	Prefer map[string]string
	// LastKnown is a file that lets the picker start while the registry is down.
	LastKnown string
}

// Pick is an address for one job.
type Pick struct {
	Address string
	// Index and Total are its part of a broadcast.
	Index, Total int
	release      func()
}

// Release says that the executor has answered. Until then, a wait for its address is not done.
func (p Pick) Release() { p.release() }

// Picker follows one app's list, and tells the registry which addresses are in use. Any goroutine may use it.
type Picker struct {
	client  *Client
	file    listFile
	started time.Time
	stop    context.CancelFunc
	stopped chan struct{}
	// news tells that a report is due.
	news chan struct{}

	mu sync.Mutex
	// The list in use, and the one to use if no healthy server answers.
	list, fallback *list
	balancer       balancer
	picks          map[string]int
	current        bool
	closing        bool
	err            error
	// changed is closed, and replaced, when there is something new to wait for.
	changed chan struct{}

	// These belong to the goroutine that follows the list.
	id, attempt uint64
	patience    time.Duration
}

// NewPicker returns at once, and keeps trying until a server answers.
func (c *Client) NewPicker(query Query) (*Picker, error) {
	saved := savedQuery{c.config.Group, strings.TrimSpace(query.App), map[string]string{}, map[string]string{}}
	if saved.Appname == "" {
		return nil, errors.New("livelist: a picker needs an app's name")
	}
	maps.Copy(saved.Selector, query.Selector)
	maps.Copy(saved.Prefer, query.Prefer)
	ctx, stop := context.WithCancel(context.Background())
	p := &Picker{
		client: c, file: listFile{query.LastKnown, saved}, started: time.Now(), stop: stop, id: randomID(), patience: firstPatience,
		stopped: make(chan struct{}), news: make(chan struct{}, 1), changed: make(chan struct{}), picks: map[string]int{},
	}
	if query.LastKnown != "" {
		p.fallback = p.file.load()
	}
	go func() {
		defer close(p.stopped)
		keepTrying(ctx, func() (bool, error) { return p.session(ctx) })
	}()
	return p, nil
}

// Weights returns the listed addresses, each with its weight.
func (p *Picker) Weights() map[string]uint32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.balancer.weights)
}

// Stale tells that changes are not arriving, so that the list is the last one known.
func (p *Picker) Stale() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.current
}

// Pick returns the next address in turn, by the weights. It waits for the first list until ctx is done.
func (p *Picker) Pick(ctx context.Context) (Pick, error) {
	return first(p.take(ctx, func() []string { return []string{p.balancer.inTurn()} }))
}

// PickByKey returns the same address for the same key and list, in every language.
func (p *Picker) PickByKey(ctx context.Context, key string) (Pick, error) {
	return first(p.take(ctx, func() []string { return []string{p.balancer.byKey(key)} }))
}

// Broadcast returns every address of one revision of the list.
func (p *Picker) Broadcast(ctx context.Context) ([]Pick, error) {
	return p.take(ctx, func() []string { return p.balancer.addresses })
}

// Close waits for the picks to be released, and then tells the registry to stop counting this picker.
func (p *Picker) Close(ctx context.Context) (err error) {
	p.mu.Lock()
	p.closing = true
	p.tell()
	for len(p.picks) > 0 && err == nil {
		err = p.wait(ctx, nil)
	}
	p.mu.Unlock()
	p.stop()
	<-p.stopped
	return err
}

func first(picks []Pick, err error) (Pick, error) {
	if err != nil {
		return Pick{release: func() {}}, err
	}
	return picks[0], nil
}

func (p *Picker) tell() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// wait lets go of the lock until something changes.
func (p *Picker) wait(ctx context.Context, alarm <-chan time.Time) error {
	changed := p.changed
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-changed:
	case <-alarm:
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (p *Picker) use(next *list) {
	p.list = next
	p.balancer.use(next.weights)
	p.tell()
}

func (p *Picker) take(ctx context.Context, choose func() []string) (picks []Pick, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.list == nil && !p.closing && !isRefusal(p.err) {
		var alarm <-chan time.Time
		if left := staleAfter - time.Since(p.started); left > 0 {
			alarm = time.After(left)
		} else if p.fallback != nil {
			p.use(p.fallback)
			break
		}
		if err := p.wait(ctx, alarm); err != nil {
			return nil, errors.Join(err, p.err)
		}
	}
	switch {
	case p.closing:
		return nil, ErrClosed
	case isRefusal(p.err):
		return nil, p.err
	case len(p.balancer.addresses) == 0:
		return nil, ErrNoAddress
	}
	addresses := choose()
	for index, address := range addresses {
		p.picks[address]++
		picks = append(picks, Pick{address, index, len(addresses), sync.OnceFunc(func() { p.release(address) })})
	}
	return picks, nil
}

func (p *Picker) release(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.picks[address]--; p.picks[address] > 0 {
		return
	}
	delete(p.picks, address)
	if p.closing {
		p.tell()
	}
	if p.balancer.weights[address] == 0 {
		poke(p.news)
	}
}

func (p *Picker) session(ctx context.Context) (wasCurrent bool, err error) {
	s, err := open(ctx, p.client, p.patience, func(ctx context.Context, to *connection) (pb.Watchers_FollowClient, error) {
		return pb.NewWatchersClient(to).Follow(ctx)
	})
	if err == nil {
		defer s.end()
		if err = p.follow(ctx, s); !isRefusal(err) && ctx.Err() == nil {
			s.failed()
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	wasCurrent, p.current, p.err = p.current, false, err
	p.tell()
	return wasCurrent, err
}

func (p *Picker) request(localAddress string) *pb.FollowRequest {
	host, _ := os.Hostname()
	name, query := filepath.Base(os.Args[0])+"@"+host, p.file.query
	watch := &pb.WatchGroupRequest{
		Group: query.Group, Appname: query.Appname, Selector: query.Selector, Prefer: query.Prefer, LocalAddress: localAddress,
		Name: strings.ToValidUTF8(name[:min(len(name), 128)], ""), Deltas: true, Pulses: true, Weights: true,
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.list
	if known == nil {
		known = p.fallback
	}
	if known != nil && len(known.weights) > 0 {
		watch.LastEpoch, watch.LastRevision = known.epoch, known.revision
	}
	p.attempt++
	return &pb.FollowRequest{Watch: watch, WatcherId: p.id, Attempt: p.attempt}
}

func (p *Picker) follow(ctx context.Context, s *stream[pb.FollowRequest, pb.WatchGroupResponse]) error {
	s.send(p.request(s.socket.LocalAddr().String()))
	var next list
	var applied uint64
	var pulse time.Duration
	silence, done := time.NewTimer(p.patience), ctx.Done()
	defer silence.Stop()
	for {
		select {
		case <-done:
			if _, isIdle := p.held(); !isIdle {
				return ctx.Err()
			}
			// The server ends the stream once it has read this.
			s.send(&pb.FollowRequest{Leaving: true})
			silence.Reset(time.Second)
			done = nil
		case <-silence.C:
			return errSilent
		case message, ok := <-s.replies:
			if !ok {
				return s.err
			}
			pulse, next, applied = max(pulse, millis(message.PulseMillis)), next.after(message), applied+1
			p.patience = max(pulse, time.Second)
			if done != nil {
				silence.Reset(pulse * 5 / 2)
			}
			if err := p.apply(message, next); err != nil {
				return err
			}
		case <-p.news:
		}
		if held, _ := p.held(); len(held) <= mostHeld {
			s.send(&pb.FollowRequest{Applied: applied, Held: held})
		}
	}
}

func (p *Picker) apply(message *pb.WatchGroupResponse, next list) error {
	p.mu.Lock()
	// A server that has lost its data gives no epoch, and is worth waiting for.
	isCutOff := message.Stale && next.epoch != ""
	isNews := message.Synced && !isCutOff && (!p.current || len(message.Apps)+len(message.Deltas) > 0)
	if isNews {
		p.current, p.err = true, nil
		p.use(&next)
	} else if isCutOff && message.Synced {
		p.fallback = &next
	}
	p.mu.Unlock()
	if isCutOff {
		return errors.New("the replica is cut off from etcd")
	}
	if isNews && p.file.path != "" {
		p.file.save(next)
	}
	return nil
}

// held returns the picked addresses that are off the list, and whether there is no pick at all.
func (p *Picker) held() (held []*pb.HeldAddress, isIdle bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for address := range p.picks {
		if p.balancer.weights[address] == 0 {
			held = append(held, &pb.HeldAddress{Appname: p.file.query.Appname, Address: address})
		}
	}
	return held, len(p.picks) == 0
}
