package livelist

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
)

const (
	defaultWeight = 100
	maxWeight     = 10_000
	day           = 24 * time.Hour
)

const (
	// Never, as [Executor.SuspectAfter], keeps a silent instance listed until its timeout.
	Never time.Duration = math.MaxInt64
	// NoGrace, as [Executor.Grace], takes an instance out as soon as its connection closes.
	NoGrace time.Duration = math.MinInt64
)

var (
	appForm     = regexp.MustCompile(`^[^/\x00-\x1f]+$`)
	addressForm = regexp.MustCompile(`^[^,\s\x00-\x1f]+$`)
	portAlone   = regexp.MustCompile(`^:?\d+$`)
)

// Executor is what to register. A field that is zero is left out.
type Executor struct {
	App string
	// Address is where schedulers reach it. If that is empty, it is Port of [Client.OwnAddress]. An
	// address on this machine is listed only while its port accepts.
	Address string
	Port    uint16
	Labels  map[string]string
	// Weight is from 1 to 10,000, and 0 stands for 100. To take no jobs, set Unhealthy.
	Weight uint32
	// WarmUp is the time over which it goes from a tenth of its weight to all of it.
	WarmUp time.Duration
	// Timeout is the silence after which it is dropped, in place of the server's time.
	Timeout time.Duration
	// Grace is how long it stays after its connection has closed, in place of the server's time; or [NoGrace].
	Grace time.Duration
	// SuspectAfter is the silence that takes it off the list, in place of the server's time: from 3 s to
	// an hour, or [Never].
	SuspectAfter time.Duration
	// Unhealthy keeps it off the list until [Registration.SetHealthy].
	Unhealthy bool
	// HealthCheck is called every 2 s, and has 2 s. Three errors in a row take the instance off the list,
	// and two passes put it back.
	HealthCheck func(context.Context) error
	// OnChange is called on a goroutine of its own, one call at a time. It may close the registration.
	OnChange func(State)
}

func checkApp(app string) error {
	if name := strings.TrimSpace(app); !appForm.MatchString(name) || len(name) > 192 {
		return fmt.Errorf("livelist: app must be a name of 1 to 192 bytes, with no /, not %q", app)
	}
	return nil
}

// check refuses what the registry would refuse later, or take wrongly.
func (e Executor) check() error {
	isOutside := func(span, least, most time.Duration) bool { return span != 0 && (span < least || span > most) }
	address := strings.TrimSpace(e.Address)
	switch {
	case !addressForm.MatchString(address) || portAlone.MatchString(address) || len(address) > 255:
		return fmt.Errorf("livelist: address must be as 10.0.0.7:9999, in 1 to 255 bytes with no comma or space, not %q", e.Address)
	case e.Weight > maxWeight:
		return errors.New("livelist: weight must be a whole number from 1 to 10000")
	case isOutside(e.WarmUp, 0, day):
		return errors.New("livelist: WarmUp must be from 0 to 86400 seconds")
	case isOutside(e.Timeout, time.Second, day):
		return errors.New("livelist: timeout must be from 1 to 86400 seconds")
	case e.Grace != NoGrace && isOutside(e.Grace, 0, day):
		return errors.New("livelist: grace must be from 0 to 86400 seconds")
	case e.SuspectAfter != Never && isOutside(e.SuspectAfter, 3*time.Second, time.Hour):
		return errors.New("livelist: SuspectAfter must be from 3 to 3600 seconds, or Never")
	}
	return checkApp(e.App)
}

// seconds is a time as the server takes it: nil if it is left out, and 0 for the value that has a name.
func seconds(span, named time.Duration) *uint32 {
	var whole uint32
	switch span {
	case 0:
		return nil
	case named:
	default:
		whole = uint32(math.Ceil(span.Seconds()))
	}
	return &whole
}
