package livelist

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"
)

const (
	checkEvery = 2 * time.Second
	// Until the first pass checks come faster, so that an executor is listed as soon as it listens.
	checkAtFirstEvery = 100 * time.Millisecond
	quickTries        = 100
	checkTimeout      = 2 * time.Second
	failuresInARow    = 3
	passesInARow      = 2
)

// localPort returns HOST:PORT if the address is on this machine. Any other may be behind NAT.
func localPort(address string) string {
	if !strings.Contains(address, "://") {
		address = "//" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Port() == "" {
		return ""
	}
	own, _ := os.Hostname()
	if host := parsed.Hostname(); strings.EqualFold(host, "localhost") || strings.EqualFold(host, own) {
		return parsed.Host
	}
	ip, err := netip.ParseAddr(parsed.Hostname())
	if err != nil {
		return ""
	}
	probe, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err != nil {
		return ""
	}
	_ = probe.Close()
	return parsed.Host
}

// A verdict is good from the first pass. After that it changes only on several results in a row.
type verdict struct {
	isGood, hasPassed bool
	against           int
}

func (v *verdict) take(passed bool) {
	v.against++
	if passed == v.isGood {
		v.against = 0
	}
	needed := 1
	if v.isGood {
		needed = failuresInARow
	} else if v.hasPassed {
		needed = passesInARow
	}
	if v.against >= needed {
		v.isGood = passed
		v.against = 0
	}
	v.hasPassed = v.hasPassed || passed
}

type checks struct {
	address, port string
	healthCheck   func(context.Context) error
	// running is set while a check has not returned. One that hangs is not begun again.
	running chan error
}

func (c *checks) problem(ctx context.Context) error {
	if c.port != "" {
		socket, err := new(net.Dialer).DialContext(ctx, "tcp", c.port)
		if err != nil {
			return fmt.Errorf("its port does not accept: %w", err)
		}
		_ = socket.Close()
	}
	if c.healthCheck == nil {
		return nil
	}
	if err := c.healthCheck(ctx); err != nil {
		return fmt.Errorf("its health check fails: %w", err)
	}
	return nil
}

func (c *checks) once(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if c.running == nil {
		result := make(chan error, 1)
		c.running = result
		go func() { result <- c.problem(ctx) }()
	}
	select {
	case err := <-c.running:
		c.running = nil
		return err
	case <-ctx.Done():
		return errors.New("its check takes too long")
	}
}

// run tells the first verdict, and each change, until ctx is done.
func (c *checks) run(ctx context.Context, tell func(bool)) {
	if c.port == "" && c.healthCheck == nil {
		tell(true)
		return
	}
	var v verdict
	for tries := 0; ; tries++ {
		wasGood := v.isGood
		err := c.once(ctx)
		if ctx.Err() != nil {
			return
		}
		v.take(err == nil)
		if tries == 0 || v.isGood != wasGood {
			if !v.isGood {
				slog.Warn("livelist: off the list", "address", c.address, "cause", err)
			} else if tries > 0 {
				slog.Warn("livelist: it passes its checks", "address", c.address)
			}
			tell(v.isGood)
		}
		pause := checkEvery
		if !v.hasPassed && tries < quickTries {
			pause = checkAtFirstEvery
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
