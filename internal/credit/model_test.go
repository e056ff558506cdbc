package credit

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A model joins senders to an allocator through messages that take any time, in order. Each end
// acts only when it has been asked to, as in a connection, so a wake-up that is missing is a stall.
type model struct {
	*Allocator
	t      *testing.T
	random *rand.Rand
	seed   uint64
	lanes  []*lane

	toReader, toWriter []message
	now                time.Time
	roundTrip          time.Duration

	capacity, taken, stack int  // of the pool; out of it; empty at the gate
	most                   int  // floating buffers, by the last Fit
	listening, mayRetry    bool // the gate has asked to hear of the budget; it has heard
}

type message struct {
	channel int
	arrive  func()
}

// A lane is both ends of one channel.
type lane struct {
	Sender
	index int

	pieces                     []bool // to be sent, and whether each ends its segment
	final                      bool
	ready, lingering, lingered bool

	news, closed bool
	segments     []bool // at the reader, and whether each has a buffer
	open         bool   // the last of them

	written, arrived int // pieces
}

func (m *model) must(holds bool, what string) {
	if !holds {
		var lanes string
		for i, l := range m.lanes {
			lanes += fmt.Sprintf("\n%+v\n\t%+v", *l, m.receivers[i])
		}
		m.t.Fatalf("seed %d: %s, with %d of %d buffers taken%s", m.seed, what, m.taken, m.capacity, lanes)
	}
}

func (m *model) Take(int) bool { return m.TakeAll(1) }

func (m *model) TakeAll(n int) bool {
	if n > max(0, m.capacity-m.taken) {
		m.listening = m.listening || m.Starved()
		return false
	}
	m.taken, m.stack = m.taken+n, m.stack+n
	return true
}

func (m *model) GiveBack() {
	m.taken, m.stack = m.taken-1, m.stack-1
	m.must(m.stack >= 0, "a buffer was given back twice")
	m.budgetChanged()
}

func (m *model) budgetChanged()     { m.mayRetry, m.listening = m.mayRetry || m.listening, false }
func (m *model) Fit(_, ceiling int) { m.most = ceiling }
func (m *model) News(channel int)   { m.lanes[channel].news = true }

func (l *lane) backlog() Backlog {
	b := Backlog{Bytes: int64(len(l.pieces)), Final: l.final}
	for i, ends := range l.pieces {
		if ends || i == len(l.pieces)-1 {
			b.Buffers++
		}
	}
	return b
}

func (m *model) tellReader(l *lane, arrive func()) {
	m.toReader = append(m.toReader, message{l.index, func() {
		if !l.closed {
			arrive()
		}
	}})
}

// serve is a sender's turn.
func (m *model) serve(l *lane) {
	if l.ready = len(l.pieces) > 0 && l.CanSend(); l.ready {
		ends := l.pieces[0]
		l.pieces = l.pieces[1:]
		m.sendData(l, l.Send(ends, l.backlog()), l.backlog(), 1)
		return
	}
	if backlog := l.backlog(); backlog.Buffers > 0 {
		if l.ShouldState(backlog, math.MaxInt64) {
			m.tellReader(l, func() { m.State(l.index, backlog, false) })
		}
		return
	}
	yield := func(y Yield, ok bool) {
		if y.Closes {
			m.sendData(l, true, Backlog{}, 0)
		}
		if ok {
			m.tellReader(l, func() { m.must(m.Yield(l.index, y) == nil, "a yield was refused") })
		}
	}
	if yield(l.Drained()); l.lingered {
		l.lingered, l.lingering = false, false
		yield(l.Rest())
	}
	if !l.lingering && l.MayHoldFloating() {
		l.lingering = true
		l.BeginRest()
	}
}

func (m *model) sendData(l *lane, closes bool, backlog Backlog, pieces int) {
	m.tellReader(l, func() {
		opens, buffered, err := m.Spend(l.index, closes)
		m.must(err == nil && opens != l.open, "data was refused")
		if opens {
			l.segments = append(l.segments, buffered)
		}
		if l.open, l.arrived = !closes, l.arrived+pieces; buffered {
			m.stack--
		}
		m.State(l.index, backlog, opens)
	})
}

func (m *model) announce(l *lane) {
	l.news = false
	if credits, terms, news := m.Announce(l.index); news {
		m.toWriter = append(m.toWriter, message{l.index, func() {
			m.must(l.Grant(int64(credits), terms) == nil, "a grant was refused")
			l.ready = true
		}})
	}
}

func (m *model) read(l *lane, buffered bool) {
	reading := Reading{Window: m.receivers[l.index].window, RoundTrip: m.roundTrip, Now: m.now}
	if reading.Window == 0 || m.random.IntN(50) == 0 {
		reading.Window = []int{2, 3, math.MaxInt32, math.MaxInt32}[m.random.IntN(4)]
	}
	if buffered {
		reading.Freed, m.stack = 1, m.stack+1
	}
	m.Read(l.index, &reading)
}

// due returns all that can happen next without a new cause, for one channel or with -1 for any.
func (m *model) due(channel int) (events []func()) {
	for _, line := range []*[]message{&m.toReader, &m.toWriter} {
		if slices.ContainsFunc(*line, func(next message) bool { return channel < 0 || next.channel == channel }) {
			events = append(events, func() {
				next := (*line)[0]
				*line = (*line)[1:]
				next.arrive()
			})
		}
	}
	if m.mayRetry {
		events = append(events, func() { m.mayRetry = false; m.Retry() })
	}
	for _, l := range m.lanes {
		if l.closed || channel >= 0 && channel != l.index {
			continue
		}
		if l.ready {
			events = append(events, func() { m.serve(l) })
		} else if l.lingering && !l.lingered {
			events = append(events, func() { l.lingered, l.ready = true, true })
		}
		if l.news {
			events = append(events, func() { m.announce(l) })
		}
		if len(l.segments) > 1 || len(l.segments) == 1 && !l.open {
			events = append(events, func() {
				buffered := l.segments[0]
				l.segments = l.segments[1:]
				m.read(l, buffered)
			})
		}
	}
	return events
}

// disturb is a new cause.
func (m *model) disturb() {
	switch l, n := m.lanes[m.random.IntN(len(m.lanes))], m.random.IntN(200); {
	case n < 10:
		m.capacity = 1 + m.random.IntN(1<<m.random.IntN(7))
		m.budgetChanged()
	case l.closed:
	case n == 10:
		m.taken -= l.buffers()
		l.closed, l.segments = true, nil
		m.budgetChanged()
		m.Close(l.index)
	case n < 14:
		m.Hurry(l.index, m.random.IntN(2)*100)
	case !l.final:
		for range 1 + m.random.IntN(1<<m.random.IntN(4)) {
			l.final = n == 14
			l.pieces, l.written, l.ready = append(l.pieces, l.final || m.random.IntN(3) > 0), l.written+1, true
		}
	}
}

func (l *lane) buffers() (n int) {
	for _, buffered := range l.segments {
		if buffered {
			n++
		}
	}
	return n
}

func (m *model) check() {
	empty, filled, anyDue := 0, 0, len(m.due(-1)) > 0
	for i, l := range m.lanes {
		r := &m.receivers[i]
		empty, filled = empty+r.empty(), filled+l.buffers()
		if !l.closed {
			m.must(l.credit() <= int64(r.outstanding()), "a sender has credit that its reader does not know of")
			m.must(r.held() >= m.exclusive, "a channel lacks an exclusive buffer")
			// With buffers of its own, a channel needs no other to be read.
			m.must(l.arrived == l.written || anyDue && (m.exclusive == 0 || len(m.due(i)) > 0), "a channel is stuck")
		}
	}
	m.must(m.stack == empty && m.taken == empty+filled, "a buffer is lost")
}

func TestNoBufferIsLostAndNoChannelIsStuck(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := &model{t: t, seed: seed, random: random, capacity: 1 + random.IntN(30), roundTrip: time.Duration(random.IntN(2)) * time.Second}
		channels, exclusive, floating := 1+random.IntN(4), random.IntN(3), 1+random.IntN(8)
		m.Allocator = NewAllocator(m, channels, exclusive, floating)
		for i := range channels {
			m.lanes = append(m.lanes, &lane{index: i, news: true})
		}
		m.Retry()
		for _, l := range m.lanes {
			m.read(l, false)
		}
		calm := 2 + random.IntN(40)
		for step := 0; step < 600 || len(m.due(-1)) > 0; step++ {
			m.must(step < 100_000, "the ends never come to rest")
			before := m.floating
			if due := m.due(-1); step < 600 && (len(due) == 0 || random.IntN(calm) == 0) {
				m.disturb()
			} else {
				due[random.IntN(len(due))]()
			}
			m.now = m.now.Add(10 * time.Millisecond)
			m.must(m.floating <= max(before, m.most) || m.exclusive < m.share, "the ceiling is passed")
			m.check()
		}
		m.must(m.floating == 0, "idle channels keep floating buffers")
	}
}
