package livelist

import (
	"cmp"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
)

// score is 64-bit FNV-1a, mixed by the last step of SplitMix64.
func score(key, address string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(key + "\x00" + address))
	sum := hash.Sum64()
	sum = (sum ^ sum>>30) * 0xbf58476d1ce4e5b9
	sum = (sum ^ sum>>27) * 0x94d049bb133111eb
	return sum ^ sum>>31
}

// A filter tells which addresses may be chosen.
type filter func(address string) bool

// A balancer chooses addresses. Every language's library makes the same choices.
// Each way gives nil if no address is allowed.
type balancer struct {
	// seats are the endpoints, lightest first.
	seats []Endpoint
	// heavierFrom has, for each weight, the place of the first seat that is heavier.
	heavierFrom map[uint32]int
	// place is where to look next. It is 0 until the first turn.
	place int
	round uint64
}

func seatOrder(one, other Endpoint) int {
	return cmp.Or(cmp.Compare(one.Weight, other.Weight), cmp.Compare(one.Address, other.Address))
}

// use lets the turns go on from the address that had the last one.
func (b *balancer) use(endpoints []Endpoint) {
	seats := slices.SortedFunc(slices.Values(endpoints), seatOrder)
	if b.place > 0 {
		last := b.seats[b.place-1]
		b.place = sort.Search(len(seats), func(place int) bool { return seatOrder(seats[place], last) > 0 })
	}
	b.seats = seats
	b.heavierFrom = map[uint32]int{}
	for place, one := range seats {
		b.heavierFrom[one.Weight] = place + 1
	}
}

// draw gives a first turn by weight, so that schedulers which each send one job spread them.
func (b *balancer) draw() int {
	b.round = uint64(rand.Uint32())
	var total int64
	for _, one := range b.seats {
		total += int64(one.Weight)
	}
	left := rand.Int64N(total)
	return slices.IndexFunc(b.seats, func(one Endpoint) bool {
		left -= int64(one.Weight)
		return left < 0
	})
}

// nextTurn lets an address take part in as many rounds as its weight, out of as many as the heaviest.
func (b *balancer) nextTurn() int {
	if b.place == 0 {
		return b.draw()
	}
	heaviest := uint64(b.seats[len(b.seats)-1].Weight)
	for place := b.place; ; place = b.heavierFrom[b.seats[place].Weight] {
		if place == len(b.seats) {
			place = 0
			b.round++
		}
		if weight := uint64(b.seats[place].Weight); b.round%heaviest*weight%heaviest < weight {
			return place
		}
	}
}

func (b *balancer) inTurn(isAllowed filter) *Endpoint {
	for range b.seats {
		place := b.nextTurn()
		b.place = place + 1
		if isAllowed(b.seats[place].Address) {
			return &b.seats[place]
		}
	}
	// Only addresses of low weight are allowed now, and their turn may be many rounds away.
	for place, one := range slices.Backward(b.seats) {
		if isAllowed(one.Address) {
			return &b.seats[place]
		}
	}
	return nil
}

// leastBusy gives the next in turn if that is idle, or else the one that would have the fewest picks for its weight.
func (b *balancer) leastBusy(isAllowed filter, picks map[string]int) *Endpoint {
	best := b.inTurn(isAllowed)
	if best == nil || picks[best.Address] == 0 {
		return best
	}
	load := func(one Endpoint) float64 { return float64(picks[one.Address]+1) / float64(one.Weight) }
	for place, one := range b.seats {
		if load(one) < load(*best) && isAllowed(one.Address) {
			best = &b.seats[place]
		}
	}
	return best
}

// byKey is weighted rendezvous hashing.
func (b *balancer) byKey(key string, isAllowed filter) (best *Endpoint) {
	var highest uint64
	for place, one := range b.seats {
		rank := score(key, one.Address)
		if len(b.heavierFrom) > 1 {
			fraction := (float64(rank>>12) + 0.5) / (1 << 52)
			// Positive floats compare as their bits do.
			rank = math.Float64bits(float64(one.Weight) / -math.Log(fraction))
		}
		if rank >= highest && isAllowed(one.Address) {
			best = &b.seats[place]
			highest = rank
		}
	}
	return best
}
