package livelist

// This is the part of a picker that follows the list, and reports to the registry.

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	pb "livelist/v1"
)

const (
	// A picker with no list looks for a healthy server this long, before it takes a list that is stale.
	staleAfter  = 3 * time.Second
	mostHeld    = 1000
	mostEjected = 100
	// doubtFor is how long picks wait for a current list, from when a picker finds that it has missed its pulses.
	doubtFor = time.Second
)

// noticeSilence may be called first by any goroutine, after the process was suspended. The messages that
// wait are old by then, so only a new stream makes the list current again.
func (p *Picker) noticeSilence() {
	if p.client == nil {
		return
	}
	now := time.Now()
	// The monotonic clock stands still while the machine sleeps, and Round leaves only the wall clock.
	isOverdue := !now.Before(p.phaseEnds) || !now.Round(0).Before(p.phaseEnds)
	switch {
	case isOverdue && p.phase == current:
		p.phase = doubted
		p.phaseEnds = now.Add(doubtFor)
		p.missedPulses = true
		poke(p.news)
	case isOverdue && p.phase == doubted:
		p.phase = stale
	}
}

func (p *Picker) session(ctx context.Context) (wasCurrent bool, err error) {
	s, err := open(ctx, p.client, p.patience, func(ctx context.Context, to *grpc.ClientConn) (pb.Watchers_FollowClient, error) {
		return pb.NewWatchersClient(to).Follow(ctx)
	})
	if err == nil {
		defer s.end()
		if err = p.follow(ctx, s); p.hasWorked {
			err = afterItHasWorked(err)
		}
		if isSilence(err) || !isRefusal(err) && ctx.Err() == nil {
			s.failed(err)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noticeSilence()
	wasCurrent = p.missedPulses || p.phase == current
	if isRefusal(err) {
		p.phase = refused
	} else if p.phase == current {
		p.phase = stale
	}
	p.missedPulses = false
	p.err = err
	p.tell()
	return wasCurrent, err
}

func (p *Picker) request(localAddress string) *pb.FollowRequest {
	host, _ := os.Hostname()
	name := filepath.Base(os.Args[0]) + "@" + host
	query := p.file.query
	watch := &pb.WatchGroupRequest{
		Group: query.Group, Appname: query.Appname, Selector: query.Selector, Prefer: query.Prefer, LocalAddress: localAddress,
		Name: strings.ToValidUTF8(name[:min(len(name), 128)], ""), Deltas: true, Pulses: true, Details: true,
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.list
	if known == nil {
		known = p.fallback
	}
	if known != nil && len(known.endpoints) > 0 {
		watch.LastEpoch = known.epoch
		watch.LastRevision = known.revision
	}
	p.attempt++
	return &pb.FollowRequest{Watch: watch, WatcherId: p.id, Attempt: p.attempt}
}

func (p *Picker) follow(ctx context.Context, s *stream[pb.FollowRequest, pb.WatchGroupResponse]) error {
	s.send(p.request(s.socket.LocalAddr().String()))
	var next list
	var applied uint64
	var pulse time.Duration
	silence := time.NewTimer(p.patience)
	done := ctx.Done()
	defer silence.Stop()
	for {
		select {
		case <-done:
			if !p.isIdle() {
				return ctx.Err()
			}
			// The server ends the stream once it has read this.
			s.send(&pb.FollowRequest{Leaving: true})
			// A program with many pickers must not wait for a frozen server with each.
			if s.hasFailed() {
				return ctx.Err()
			}
			silence.Reset(time.Second)
			done = nil
		case <-silence.C:
			return errSilent
		case message, ok := <-s.replies:
			if !ok {
				return s.err
			}
			pulse = max(pulse, millis(message.PulseMillis))
			next = next.after(message)
			applied++
			p.patience = max(pulse, time.Second)
			if done != nil {
				silence.Reset(pulse * 5 / 2)
			}
			if err := p.apply(message, next, pulse*5/2); err != nil {
				return err
			}
			if applied == 1 {
				p.hasWorked = true
				s.answered()
			}
		case <-p.news:
			if p.hasMissedPulses() {
				return errSilent
			}
		}
		if report := p.report(applied); len(report.Held) <= mostHeld {
			s.send(report)
		}
	}
}

func (p *Picker) hasMissedPulses() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.missedPulses
}

// apply takes a message, after which the next must come within silence.
func (p *Picker) apply(message *pb.WatchGroupResponse, next list, silence time.Duration) error {
	p.mu.Lock()
	if p.noticeSilence(); p.missedPulses {
		p.mu.Unlock()
		return errSilent
	}
	// A server that has lost its data gives no epoch, and is worth waiting for.
	isCutOff := message.Stale && next.epoch != ""
	isNews := message.Synced && !isCutOff && (p.phase != current || len(message.Apps)+len(message.Deltas) > 0)
	if message.Synced && !isCutOff {
		p.phase = current
		p.phaseEnds = time.Now().Add(silence)
	}
	if isNews {
		p.err = nil
		p.use(&next)
	} else if isCutOff && message.Synced {
		p.fallback = &next
		p.fallBack()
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

func (p *Picker) isIdle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.chooser.picks) == 0
}

// report names the picked addresses that are off the list, and the ejected ones.
func (p *Picker) report(applied uint64) *pb.FollowRequest {
	p.mu.Lock()
	defer p.mu.Unlock()
	named := func(address string) *pb.HeldAddress {
		return &pb.HeldAddress{Appname: p.file.query.Appname, Address: address}
	}
	report := &pb.FollowRequest{Applied: applied}
	for address := range p.chooser.picks {
		if !p.chooser.isListed(address) {
			report.Held = append(report.Held, named(address))
		}
	}
	ejected := p.chooser.ejected(time.Now())
	for _, address := range ejected[:min(len(ejected), mostEjected)] {
		report.Ejected = append(report.Ejected, named(address))
	}
	return report
}

// fallBack puts a stale list in use, if the picker has gone for long enough with none.
func (p *Picker) fallBack() {
	if p.phase == starting && p.fallback != nil && time.Since(p.started) >= staleAfter {
		p.phase = stale
		p.use(p.fallback)
	}
}
