package livelist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const closeWithin = 10 * time.Second

// A phase is what a picker can say of its list.
type phase int

const (
	// starting has no list yet.
	starting phase = iota
	// current has changes arriving.
	current
	// doubted has just missed its pulses, and picks wait a moment for a current list.
	doubted
	// stale gives picks from the last list known.
	stale
	// refused has been refused for good.
	refused
)

// Query says what to pick from, and how.
type Query struct {
	App string
	// Selector keeps only the instances that have all these labels.
	Selector map[string]string
	// Prefer does the same for as long as there are any.
	Prefer map[string]string
	// LastKnown is a file that lets the picker start while the registry is down.
	LastKnown string
	// LeastBusy sends a job with no key to the address that has the fewest picks, and not simply to the next.
	LeastBusy bool
	// MaxPicks is the most that one address may have at once, or 0 for no cap. At the cap, Run waits.
	MaxPicks int
	// OnChange is given the first list and each change, on a goroutine of its own. If it is slow, it gets only the newest.
	OnChange func([]Endpoint)
}

// Pick is an address for one job.
type Pick struct {
	Endpoint
	// Index and Total are its part of a broadcast.
	Index, Total int
	hold         *hold
}

// A hold is what the copies of a pick share. It needs the picker's lock.
type hold struct {
	picker *Picker
	choice choice
	isOver bool
}

// Release says that the executor has answered. Until then, a wait for its address is not done.
func (p Pick) Release() { p.hold.end(nil) }

// Report releases it, and tells what came of its job. Five failures in a row eject the address.
func (p Pick) Report(succeeded bool) { p.hold.end(&succeeded) }

func (h *hold) end(succeeded *bool) {
	if h == nil {
		return
	}
	p := h.picker
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.isOver {
		return
	}
	h.isOver = true
	if succeeded != nil {
		if span := p.chooser.report(h.choice, *succeeded, time.Now()); span > 0 {
			slog.Warn(fmt.Sprintf("livelist: %s is ejected for %.0f s, since its jobs fail", h.choice.Address, span.Seconds()))
		}
	}
	if p.chooser.release(h.choice.Address) {
		poke(p.news)
	}
	p.tell()
}

// Picker follows one app's list, and tells the registry which addresses are in use. Any goroutine may use it.
type Picker struct {
	// client is nil for a fixed list.
	client  *Client
	file    listFile
	started time.Time
	stop    context.CancelFunc
	stopped chan struct{}
	// news tells that a report is due.
	news chan struct{}
	// listChanged tells that a call of OnChange is due.
	listChanged chan struct{}

	mu sync.Mutex
	// The list in use, and the one to use if no healthy server answers.
	list, fallback *list
	chooser        chooser
	phase          phase
	// phaseEnds is when the next pulse is overdue, or when a doubt ends.
	phaseEnds time.Time
	// missedPulses ends the stream that has missed them.
	missedPulses bool
	closing      bool
	err          error
	// changed is closed when there is something new to wait for. It is nil while nobody waits.
	changed chan struct{}

	// These belong to the goroutine that follows the list.
	id, attempt uint64
	patience    time.Duration
	hasWorked   bool
}

// newPicker also returns a context that ends at Close.
func newPicker(query Query) (*Picker, context.Context, error) {
	if query.MaxPicks < 0 {
		return nil, nil, fmt.Errorf("livelist: MaxPicks must be a whole number from 1, or 0 for no cap, not %d", query.MaxPicks)
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Picker{
		started: time.Now(), stop: stop, stopped: make(chan struct{}),
		news: make(chan struct{}, 1), listChanged: make(chan struct{}, 1),
		chooser: chooser{leastBusy: query.LeastBusy, maxPicks: query.MaxPicks, picks: map[string]int{}},
	}
	if query.OnChange != nil {
		go p.keepTelling(ctx, query.OnChange)
	}
	return p, ctx, nil
}

// NewPicker returns at once, and keeps trying until a server answers.
func (c *Client) NewPicker(query Query) (*Picker, error) {
	if err := checkApp(query.App); err != nil {
		return nil, err
	}
	p, ctx, err := newPicker(query)
	if err != nil {
		return nil, err
	}
	saved := savedQuery{c.config.Group, strings.TrimSpace(query.App), map[string]string{}, map[string]string{}}
	maps.Copy(saved.Selector, query.Selector)
	maps.Copy(saved.Prefer, query.Prefer)
	p.client = c
	p.file = listFile{query.LastKnown, saved}
	p.id = randomID()
	p.patience = firstPatience
	if query.LastKnown != "" {
		p.fallback = p.file.load()
	}
	time.AfterFunc(staleAfter, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.fallBack()
	})
	go func() {
		defer close(p.stopped)
		keepTrying(ctx, func() (bool, error) { return p.session(ctx) })
	}()
	return p, nil
}

// NewFixedPicker returns a picker that needs no server, for testing a scheduler. Of the query it takes only how to pick.
func NewFixedPicker(query Query, endpoints ...Endpoint) (*Picker, error) {
	fixed := list{endpoints: map[string]Endpoint{}}
	for _, one := range endpoints {
		if one.Weight > maxWeight {
			return nil, fmt.Errorf("livelist: Weight must be a whole number from 1 to %d, not %d", maxWeight, one.Weight)
		}
		fixed.endpoints[one.Address] = Endpoint{one.Address, cmp.Or(one.Weight, defaultWeight), maps.Clone(one.Labels)}
	}
	p, _, err := newPicker(query)
	if err != nil {
		return nil, err
	}
	close(p.stopped)
	p.phase = current
	p.use(&fixed)
	return p, nil
}

// Endpoints returns the listed addresses in order, each with its weight and labels.
func (p *Picker) Endpoints() []Endpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.chooser.endpoints)
}

// Weights returns the listed addresses, each with its weight.
func (p *Picker) Weights() map[string]uint32 {
	weights := map[string]uint32{}
	for _, one := range p.Endpoints() {
		weights[one.Address] = one.Weight
	}
	return weights
}

// Counts returns what it has done with each listed address, for a program's own metrics.
func (p *Picker) Counts() map[string]Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.chooser.counts(time.Now())
}

// Stale tells that changes are not arriving, so that the list is the last one known.
func (p *Picker) Stale() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noticeSilence()
	return p.phase != current
}

// Pick returns the next address, by the weights, and skips the ejected. It waits for the first list until ctx is done.
// After missed pulses, as when the process was suspended, it waits up to a second for a current one.
func (p *Picker) Pick(ctx context.Context) (Pick, error) {
	return p.pick(ctx, nil)
}

// PickByKey returns the same address for the same key and list, in every language, unless that one is ejected.
func (p *Picker) PickByKey(ctx context.Context, key string) (Pick, error) {
	return p.pick(ctx, &key)
}

// Broadcast returns every address of one revision of the list.
func (p *Picker) Broadcast(ctx context.Context) (picks []Pick, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.waitForList(ctx, time.Time{}); err != nil {
		return nil, err
	}
	for index, one := range p.chooser.endpoints {
		picks = append(picks, p.pickOf(p.chooser.hold(one), index, len(p.chooser.endpoints)))
	}
	if picks == nil {
		return nil, ErrNoAddress
	}
	return picks, nil
}

// Close waits for the picks to be released, until the deadline of ctx or else for 10 s. It then tells the
// registry to stop counting this picker, which takes at most a second more.
func (p *Picker) Close(ctx context.Context) (err error) {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, closeWithin)
		defer cancel()
	}
	p.mu.Lock()
	p.closing = true
	p.tell()
	for len(p.chooser.picks) > 0 && err == nil {
		p.wait(ctx, time.Time{})
		err = ctx.Err()
	}
	p.mu.Unlock()
	p.stop()
	<-p.stopped
	return err
}

func (p *Picker) pick(ctx context.Context, key *string) (Pick, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.waitForList(ctx, time.Time{}); err != nil {
		return Pick{}, err
	}
	chosen, found := p.chooser.choose(key, nil, time.Now())
	if !found {
		return Pick{}, ErrNoAddress
	}
	return p.pickOf(chosen, 0, 1), nil
}

func (p *Picker) pickOf(chosen choice, index, total int) Pick {
	return Pick{chosen.Endpoint, index, total, &hold{picker: p, choice: chosen}}
}

// waitForList returns nil once picks may be made. A zero end is none.
func (p *Picker) waitForList(ctx context.Context, end time.Time) error {
	p.noticeSilence()
	for p.phase == doubted && !p.closing && ctx.Err() == nil {
		// The list that it has is still better than none.
		p.wait(ctx, p.phaseEnds)
		p.noticeSilence()
	}
	for p.phase == starting && !p.closing {
		if ctx.Err() != nil || !end.IsZero() && !time.Now().Before(end) {
			return errors.Join(cmp.Or(ctx.Err(), context.DeadlineExceeded), p.err)
		}
		p.wait(ctx, end)
	}
	switch {
	case p.closing:
		return ErrClosed
	case p.phase == refused:
		return p.err
	}
	return nil
}

func (p *Picker) tell() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// wait lets go of the lock until something changes, or until end if that is not zero.
func (p *Picker) wait(ctx context.Context, end time.Time) {
	var alarm <-chan time.Time
	if !end.IsZero() {
		timer := time.NewTimer(time.Until(end))
		defer timer.Stop()
		alarm = timer.C
	}
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	changed := p.changed
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-changed:
	case <-alarm:
	case <-ctx.Done():
	}
}

func (p *Picker) use(next *list) {
	if p.list == nil || !maps.EqualFunc(p.list.endpoints, next.endpoints, Endpoint.equals) {
		p.chooser.use(next.endpoints, time.Now())
		poke(p.listChanged)
	}
	p.list = next
	p.tell()
}

func (p *Picker) keepTelling(ctx context.Context, onChange func([]Endpoint)) {
	for {
		select {
		case <-p.listChanged:
			onChange(p.Endpoints())
		case <-ctx.Done():
			return
		}
	}
}
