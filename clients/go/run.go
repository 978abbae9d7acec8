package livelist

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const defaultRunTimeout = 10 * time.Second

// RunOptions say how RunWith runs a job.
type RunOptions struct {
	// Key picks as PickByKey does, unless it is empty. A further try goes to the key's next address.
	Key string
	// Idempotent says that the job is safe to repeat, so that it goes to another address after any error.
	Idempotent bool
	// Timeout is for how long after the call it may wait for an address. It does not limit the job, and 0 stands for 10 s.
	Timeout time.Duration
}

// A run is one job's way through a picker.
type run struct {
	key       *string
	tried     map[*stay]bool
	lastError error
	end       time.Time
}

// hasNotStarted tells that no connection was made, as net, net/http and gRPC say it.
func hasNotStarted(err error) bool {
	var ofNetwork *net.OpError
	if errors.Is(err, ErrTryAnother) || errors.As(err, &ofNetwork) && ofNetwork.Op == "dial" {
		return true
	}
	text := strings.ToLower(err.Error())
	return status.Code(err) == codes.Unavailable && strings.Contains(text, "error while dialing")
}

// Run calls job with an address, holds that until it returns, and gives its error.
//
// It tries another address only if the job cannot have started: no connection was made, or the job's error
// wraps ErrTryAnother. It tries no address twice. For up to 10 s it waits while there is none to try, and
// then returns the job's last error, or ErrNoAddress.
//
// Every error counts towards the address's ejection, unless ctx has been cancelled.
func (p *Picker) Run(ctx context.Context, job func(address string) error) error {
	return p.RunWith(ctx, RunOptions{}, job)
}

// RunWith is Run with a key, a timeout, or leave to repeat the job.
func (p *Picker) RunWith(ctx context.Context, options RunOptions, job func(address string) error) error {
	own := run{tried: map[*stay]bool{}, end: time.Now().Add(cmp.Or(options.Timeout, defaultRunTimeout))}
	if options.Key != "" {
		own.key = &options.Key
	}
	for {
		pick, err := p.waitForPick(ctx, &own)
		if err != nil {
			return cmp.Or(own.lastError, err)
		}
		err = try(ctx, pick, job)
		if err == nil || ctx.Err() != nil || !options.Idempotent && !hasNotStarted(err) {
			return err
		}
		own.lastError = err
	}
}

func try(ctx context.Context, pick Pick, job func(address string) error) error {
	// The pick must be released even if the job panics.
	defer pick.Release()
	err := job(pick.Address)
	if !errors.Is(ctx.Err(), context.Canceled) {
		pick.Report(err == nil)
	}
	return err
}

func (p *Picker) waitForPick(ctx context.Context, own *run) (Pick, error) {
	// A job that fails wherever it starts is not worth waiting for a new address.
	awaitsNew := own.lastError == nil || hasNotStarted(own.lastError)
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		if err := cmp.Or(ctx.Err(), p.waitForList(ctx, own.end)); err != nil {
			return Pick{}, err
		}
		now := time.Now()
		if chosen, found := p.chooser.choose(own.key, own.tried, now); found {
			own.tried[chosen.stay] = true
			return p.pickOf(chosen, 0, 1), nil
		}
		if !now.Before(own.end) || !awaitsNew && !p.chooser.has(p.chooser.untried(own.tried)) {
			return Pick{}, ErrNoAddress
		}
		p.wait(ctx, own.end)
	}
}
