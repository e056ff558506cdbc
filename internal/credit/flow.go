package credit

import (
	"math"
	"time"
)

const (
	// A credit's way round takes longer than the network's round trip, by the time
	// that goroutines at both ends need to wake and to work through a batch. That
	// is taken as slackFactor round trips, up to maxSlack.
	slackFactor = 12
	maxSlack    = 200 * time.Microsecond
	// On a short link, a channel that shares it is read in spurts. Its rate is taken over
	// minSpan, or each of many channels would get the credit to fill the whole link.
	minSpan = 4 * time.Millisecond
	// A flow's need halves in halfLifeTrips round trips without use, or in minHalfLife if that is longer.
	halfLifeTrips = 4
	minHalfLife   = 20 * time.Millisecond
)

// A flow follows how many segments a reader gets through in one round trip. A
// channel that is short of credit doubles it in each, and one that has a slow
// reader or a full link stays where it is.
type flow struct {
	segments float64
	since    time.Time
	count    int // read since then
}

// read counts one segment.
func (f *flow) read(now time.Time, roundTrip time.Duration) {
	if roundTrip <= 0 {
		return
	}
	trip := roundTrip + min(slackFactor*roundTrip, maxSlack)
	span := max(trip, minSpan)
	if elapsed := now.Sub(f.since); elapsed >= span {
		halfLives := float64(elapsed) / float64(max(halfLifeTrips*trip, minHalfLife))
		f.segments *= math.Exp2(-halfLives)
		f.since, f.count = now, 0
	}
	f.count++
	f.segments = max(f.segments, float64(f.count)*float64(trip)/float64(span))
}

// credit returns twice what fills the link: half of it can then wait to be announced.
func (f *flow) credit() int { return 2 * int(f.segments) }
