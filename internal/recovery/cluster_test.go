package recovery_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

// Random jobs finish on workers that fail, leave and join, under leaders that die.
// Under the race detector or the invariants tag, each turn checks the machine too.
func TestRandomClusters(t *testing.T) {
	restarts := 0
	for seed := range uint64(500) {
		c := newCluster(t, seed)
		for turn := 0; c.result() != "true <nil>"; turn++ {
			require.Less(t, turn, 5000, "seed %d: %s", seed, c.result())
			c.turn()
		}
		for task, read := range c.read {
			for producer, attempt := range read {
				require.Equal(t, c.Where(producer).Attempt, attempt, "seed %d: task %d rests on an attempt that was given up", seed, task)
			}
		}
		require.LessOrEqual(t, c.saved.Restarts, c.chargeable, "seed %d", seed)
		restarts += c.saved.Restarts
	}
	assert.Greater(t, restarts, 500)
}

type cluster struct {
	*script
	seed               uint64
	random             *rand.Rand
	faults, chargeable int
	lastWorker         recovery.Worker
	live               []*livePart
	numbers            map[failover.Region]int
	written            map[failover.Task]recovery.PartID
	read               map[failover.Task]map[failover.Task]int // the attempts of its blocking inputs
}

type livePart struct {
	recovery.PartID
	setUp, cancelled bool
	tasks            []failover.Task // that have not returned
	waiting          map[failover.Task]bool
}

func newCluster(t *testing.T, seed uint64) *cluster {
	random := rand.New(rand.NewPCG(seed, 0))
	var b failover.Builder
	for to := range 2 + random.IntN(3) {
		b.Operator(fmt.Sprint(to), 1+random.IntN(3))
		for range min(to, 1+random.IntN(2)) {
			b.Connect(fmt.Sprint(random.IntN(to)), fmt.Sprint(to), failover.Pattern(random.IntN(2)), failover.Exchange(random.IntN(5)%3))
		}
	}
	s := scriptOf(t, &b, func(c *recovery.Config) {
		c.Strategy = restart.FixedDelay{Attempts: restart.Unlimited, Delay: time.Duration(seed%3) * 20 * time.Millisecond}
		c.BudgetPerRegion, c.CauseWait = seed%2 == 0, 30*time.Millisecond
	})
	s.needed = 2
	return &cluster{
		script: s, seed: seed, random: random, faults: 8, lastWorker: 2, numbers: map[failover.Region]int{},
		written: map[failover.Task]recovery.PartID{}, read: map[failover.Task]map[failover.Task]int{},
	}
}

func (c *cluster) turn() {
	c.now = c.now.Add(time.Duration(c.random.IntN(10)) * time.Millisecond)
	for range c.random.IntN(4) {
		switch {
		case c.faults > 0 && c.random.IntN(12) == 0:
			c.faults--
			c.upset()
		case len(c.workers) < 3 && c.random.IntN(4) == 0:
			c.lastWorker++
			c.join(c.lastWorker)
		case len(c.live) > 0:
			c.step(c.live[c.random.IntN(len(c.live))])
		}
	}
	c.Expire(c.now)
	c.Decide(c.now)
	for _, answer := range c.Answers() {
		c.carryOut(answer)
		c.obey(answer)
	}
}

func (c *cluster) upset() {
	kind := c.random.IntN(7)
	if kind == 0 || len(c.workers) == 0 {
		c.live = nil
		c.elect()
		return
	}
	w := c.workers[c.random.IntN(len(c.workers))]
	if kind < 3 {
		c.remove(w, recovery.WorkerLeaving)
		return
	}
	c.chargeable++
	c.live = slices.DeleteFunc(c.live, func(p *livePart) bool { return p.Worker == w })
	maps.DeleteFunc(c.written, func(_ failover.Task, by recovery.PartID) bool { return by.Worker == w })
	c.remove(w, recovery.WorkerLost)
}

func (c *cluster) obey(answer recovery.Answer) {
	if answer.Kind == recovery.Start {
		c.start(answer)
	} else if i := slices.IndexFunc(c.live, func(p *livePart) bool { return p.PartID == answer.PartID }); i >= 0 {
		c.live[i].cancelled = c.live[i].cancelled || answer.Kind == recovery.Cancel
		if answer.Kind == recovery.Proceed {
			delete(c.live[i].waiting, answer.Task)
			c.readInputs(answer.Task, true)
		}
	}
}

func (c *cluster) start(order recovery.Answer) {
	for _, other := range c.live {
		require.False(c.t, other.Region == order.Region && other.Attempt != order.Attempt, "seed %d: two attempts at once", c.seed)
	}
	require.GreaterOrEqual(c.t, order.Attempt, c.numbers[order.Region], "seed %d", c.seed)
	c.numbers[order.Region] = order.Attempt
	p := &livePart{PartID: order.PartID, tasks: c.parts[partName(order.PartID)], waiting: map[failover.Task]bool{}}
	for _, w := range order.Layout.Waits {
		p.waiting[w.Task] = true
	}
	for _, t := range p.tasks {
		c.readInputs(t, !p.waiting[t])
	}
	c.live = append(c.live, p)
}

// readInputs notes the attempts that wrote a task's blocking inputs, which must be there.
func (c *cluster) readInputs(t failover.Task, complete bool) {
	c.read[t] = map[failover.Task]int{}
	for link := range c.graph.Inputs(t) {
		for producer := range link.Producers.Tasks() {
			if link.Exchange == failover.Blocking && complete {
				c.read[t][producer] = c.written[producer].Attempt
			}
		}
	}
}

func (c *cluster) step(p *livePart) {
	report := recovery.Report{PartID: p.PartID}
	switch {
	case !p.setUp:
		report.Kind, p.setUp = recovery.SetUpReturned, true
	case len(p.tasks) == 0:
		report.Kind = recovery.PartEnded
		c.live = slices.DeleteFunc(c.live, func(other *livePart) bool { return other == p })
	default:
		i := c.random.IntN(len(p.tasks))
		if p.waiting[p.tasks[i]] && !p.cancelled {
			return
		}
		report.Kind, report.Task, report.Fault = recovery.TaskReturned, p.tasks[i], fault(c.outcome(p))
		if p.tasks = slices.Delete(p.tasks, i, i+1); report.Fault == nil {
			c.written[report.Task] = p.PartID
		}
	}
	for range 1 + c.random.IntN(8)/7 { // a connection that is dialled again repeats some
		require.NoError(c.t, c.Tell(c.now, report))
	}
}

func (c *cluster) outcome(p *livePart) error {
	switch {
	case p.cancelled && c.random.IntN(2) == 0:
		return context.Canceled
	case c.faults == 0 || c.random.IntN(15) > 0:
		return nil
	}
	c.faults--
	c.chargeable++
	return []error{errBoom, brokenChannel{}}[c.random.IntN(2)]
}
