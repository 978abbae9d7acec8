package livelist

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	failuresToEject = 5
	firstEjection   = 10 * time.Second
	// After this long without an ejection, an address's next one is the shortest again.
	longestEjection = 300 * time.Second
)

// Counts are what a picker has done with an address, since that last joined the list.
type Counts struct {
	// Picks is how often it was handed out, for a job or by a pick.
	Picks uint64
	// Retries are those of them for a job that had failed at another address.
	Retries             uint64
	Failures, Ejections uint64
	// Busy is the number of picks that are held now.
	Busy      int
	IsEjected bool
}

// A stay is one time of an address on the list. One that has left and is back may be a new process.
type stay struct {
	counts         Counts
	failuresInARow int
	ejectedUntil   time.Time
	ejectedFor     time.Duration
}

func (s *stay) eject(now time.Time) time.Duration {
	if now.Before(s.ejectedUntil.Add(longestEjection)) {
		s.ejectedFor = min(2*s.ejectedFor, longestEjection)
	} else {
		s.ejectedFor = firstEjection
	}
	s.ejectedUntil = now.Add(s.ejectedFor)
	s.counts.Ejections++
	return s.ejectedFor
}

type choice struct {
	Endpoint
	stay *stay
}

// A chooser chooses among one app's addresses, by its list and by what has come of the picks.
type chooser struct {
	leastBusy bool
	// maxPicks is 0 for no cap.
	maxPicks int
	// endpoints are in the order of their addresses.
	endpoints []Endpoint
	stays     map[string]*stay
	// picks are those of each address that has any, listed or not.
	picks    map[string]int
	balancer balancer
}

func (c *chooser) use(endpoints map[string]Endpoint, now time.Time) {
	c.endpoints = slices.SortedFunc(maps.Values(endpoints), func(one, other Endpoint) int {
		return cmp.Compare(one.Address, other.Address)
	})
	c.balancer.use(c.endpoints)
	stays := map[string]*stay{}
	for address := range endpoints {
		stays[address] = cmp.Or(c.stays[address], &stay{})
	}
	c.stays = stays
	// At most half of a list is ejected. When it shrinks, the ejections nearest their end are lifted.
	ejected := c.ejected(now)
	slices.SortFunc(ejected, func(one, other string) int { return stays[one].ejectedUntil.Compare(stays[other].ejectedUntil) })
	for _, address := range ejected[:max(len(ejected)-len(stays)/2, 0)] {
		stays[address].ejectedUntil = now
	}
}

func (c *chooser) isListed(address string) bool { return c.stays[address] != nil }

func (c *chooser) has(wanted filter) bool {
	return slices.ContainsFunc(c.endpoints, func(one Endpoint) bool { return wanted(one.Address) })
}

func (c *chooser) untried(tried map[*stay]bool) filter {
	return func(address string) bool { return !tried[c.stays[address]] }
}

// choose finds none if every address has been tried, or is at its cap. A key is optional.
func (c *chooser) choose(key *string, tried map[*stay]bool, now time.Time) (choice, bool) {
	isUntried := c.untried(tried)
	isCandidate := filter(func(address string) bool {
		return !now.Before(c.stays[address].ejectedUntil) && isUntried(address)
	})
	// An ejected address is a job's last resort.
	if len(tried) > 0 && !c.has(isCandidate) {
		isCandidate = isUntried
	}
	isAllowed := func(address string) bool {
		return isCandidate(address) && (c.maxPicks == 0 || c.picks[address] < c.maxPicks)
	}
	var chosen *Endpoint
	switch {
	case key != nil:
		// If a key's address is at its cap, the job waits for it and does not go to another.
		chosen = c.balancer.byKey(*key, isCandidate)
	case c.leastBusy:
		chosen = c.balancer.leastBusy(isAllowed, c.picks)
	default:
		chosen = c.balancer.inTurn(isAllowed)
	}
	if chosen == nil || !isAllowed(chosen.Address) {
		return choice{}, false
	}
	held := c.hold(*chosen)
	if len(tried) > 0 {
		held.stay.counts.Retries++
	}
	return held, true
}

func (c *chooser) hold(endpoint Endpoint) choice {
	own := c.stays[endpoint.Address]
	own.counts.Picks++
	c.picks[endpoint.Address]++
	return choice{endpoint, own}
}

// release tells whether that was the last pick of an address that is off the list.
func (c *chooser) release(address string) bool {
	c.picks[address]--
	if c.picks[address] > 0 {
		return false
	}
	delete(c.picks, address)
	return !c.isListed(address)
}

// report takes what has come of a pick. It returns for how long that ejects its address, or 0.
func (c *chooser) report(of choice, succeeded bool, now time.Time) time.Duration {
	own := of.stay
	if !succeeded {
		own.counts.Failures++
	}
	if c.stays[of.Address] != own || now.Before(own.ejectedUntil) {
		return 0
	}
	// Only a success resets the count, so a single failure after an ejection ejects the address again.
	own.failuresInARow++
	if succeeded {
		own.failuresInARow = 0
	}
	if own.failuresInARow < failuresToEject || len(c.ejected(now)) >= len(c.stays)/2 {
		return 0
	}
	return own.eject(now)
}

func (c *chooser) ejected(now time.Time) (addresses []string) {
	for _, one := range c.endpoints {
		if now.Before(c.stays[one.Address].ejectedUntil) {
			addresses = append(addresses, one.Address)
		}
	}
	return addresses
}

func (c *chooser) counts(now time.Time) map[string]Counts {
	all := map[string]Counts{}
	for address, own := range c.stays {
		counts := own.counts
		counts.Busy = c.picks[address]
		counts.IsEjected = now.Before(own.ejectedUntil)
		all[address] = counts
	}
	return all
}
