//go:build unix

package trial

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/cluster/internal/testbed"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults TestFaults makes; by default, one of each kind")
	faultSeed  = flag.Uint64("seed", 1, "the seed of their order, victims and timing")
)

// A chaos makes faults, and knows which tasks they excuse for restarting.
type chaos struct {
	*fleet
	random  *rand.Rand
	leader  *process
	before  map[string]taskRun
	touched map[string]bool
	// cost is the most attempts that the fault may take.
	cost int
}

var faults = []struct {
	name string
	make func(*chaos)
}{
	{"kill a worker", func(c *chaos) { c.kill(c.follower()) }},
	{"kill the leader", func(c *chaos) { c.kill(c.leader) }},
	{"freeze a worker", func(c *chaos) { c.freeze(c.follower()) }},
	{"freeze the leader", func(c *chaos) { c.freeze(c.leader) }},
	{"pause any", (*chaos).pause},
	{"cut connections", (*chaos).cut},
	{"restart etcd", (*chaos).restartEtcd},
	{"wipe a spill folder", (*chaos).wipe},
	{"stop any", (*chaos).stop},
	{"kill during a recovery", (*chaos).killTwo},
}

func TestFaults(t *testing.T) {
	count := max(*faultCount, len(faults))
	shape := Shape{Dir: t.TempDir(), Wide: 3, Lanes: 4, Batch: 3, Records: 600 * count}
	c := &chaos{fleet: newFleet(t, shape, 4, 2*time.Second, t.Output()), random: rand.New(rand.NewPCG(*faultSeed, 0))}
	c.awaitCalm()
	var order []int
	for i := range count {
		if len(order) == 0 {
			order = c.random.Perm(len(faults))
		}
		fault := faults[order[0]]
		order = order[1:]
		c.wait(100 * time.Millisecond)
		t.Logf("%s fault %d of seed %d: %s", time.Now().Format("15:04:05.000000"), i+1, *faultSeed, fault.name)

		c.before, c.touched, c.cost = c.snapshot(), map[string]bool{}, 0
		restarts := c.status(c.leader).Restarts
		fault.make(c)
		c.refill()
		c.awaitCalm()
		for task, run := range c.snapshot() {
			require.True(t, c.touched[task] || run.attempt == c.before[task].attempt, "%s has restarted, and no fault touched it", task)
		}
		spent := c.status(c.leader).Restarts - restarts
		require.True(t, spent >= 0 && spent <= c.cost, "it cost %d attempts, want at most %d", spent, c.cost)
	}

	require.NoError(t, shape.Hurry())
	for _, p := range c.workers {
		require.NoError(t, p.wait())
	}
	shape.Check(t)
}

// awaitCalm waits until the workers agree, every task is on one of them, and the sinks commit.
func (c *chaos) awaitCalm() {
	c.Helper()
	shape := c.brief.Shape
	for range 2 { // what had only begun in the first round has ended by the second
		c.leader = c.awaitAgreement()
		since := time.Now()
		testbed.Eventually(c, "the job is calm", func() bool {
			tasks := c.snapshot()
			for task, run := range tasks {
				if !slices.Contains(c.workers, run.host) ||
					is(task, "gather", "catch") && run.committed.Before(since) || is(task, "total") && run.flowing.IsZero() {
					return false
				}
			}
			return len(tasks) == 2*(shape.Wide+shape.Lanes+shape.Batch)
		})
	}
}

func is(task string, operators ...string) bool {
	return slices.Contains(operators, strings.TrimRight(task, "0123456789"))
}

func (c *chaos) wait(upTo time.Duration) { time.Sleep(time.Duration(c.random.Int64N(int64(upTo)))) }

func (c *chaos) any() *process { return c.workers[c.random.IntN(len(c.workers))] }

// follower prefers one that has tasks.
func (c *chaos) follower() *process {
	hosts := map[*process]bool{}
	for _, run := range c.before {
		hosts[run.host] = true
	}
	for try := 0; ; try++ {
		if p := c.any(); p != c.leader && (hosts[p] || try > 10) {
			return p
		}
	}
}

// touch excuses the tasks that pass a test, the rest of their regions, and those that read their partitions.
func (c *chaos) touch(test func(task string, host *process) bool) {
	for task, run := range c.before {
		if !test(task, run.host) {
			continue
		}
		for other := range c.before {
			c.touched[other] = c.touched[other] || other == task ||
				is(task, "spray", "gather") && is(other, "spray", "gather") ||
				is(task, "pour", "catch") && is(other, "pour", "catch") && task[len(task)-1] == other[len(other)-1] ||
				is(task, "scan") && is(other, "total")
		}
	}
}

func (c *chaos) lose(p *process) {
	c.touch(func(_ string, host *process) bool { return host == p || p == c.leader })
}

func (c *chaos) kill(p *process) {
	c.lose(p)
	c.cost++
	c.bury(p)
}

// killTwo kills a second worker while the job recovers from the first. Tasks may have moved to it.
func (c *chaos) killTwo() {
	c.kill(c.follower())
	c.wait(20 * time.Millisecond)
	c.kill(c.any())
}

func (c *chaos) stop() {
	p := c.any()
	c.lose(p)
	c.signal(p, syscall.SIGTERM)
	require.NoError(c, p.wait())
	c.bury(p)
}

// freeze wakes a worker up once its tasks have been started elsewhere, or are about to be.
func (c *chaos) freeze(p *process) {
	c.lose(p)
	c.cost++
	witness := c.workers[(slices.Index(c.workers, p)+1)%len(c.workers)]
	c.signal(p, syscall.SIGSTOP)
	testbed.Eventually(c, "its lease has ended", func() bool { return !slices.Contains(c.status(witness).Workers, p.name) })
	c.wait(300 * time.Millisecond)
	c.signal(p, syscall.SIGCONT)
}

// pause is too short for a lease to end.
func (c *chaos) pause() {
	p := c.any()
	c.signal(p, syscall.SIGSTOP)
	c.wait(400 * time.Millisecond)
	c.signal(p, syscall.SIGCONT)
}

// cut breaks a worker's connections to all that joined after it.
func (c *chaos) cut() {
	p := c.any()
	if c.cost++; p == c.leader { // they all count as lost
		c.touch(func(_ string, host *process) bool { return host != p })
		c.cost = len(c.workers) - 1
	} else {
		c.touch(func(task string, _ *process) bool { return is(task, "spray") })
	}
	c.tell(p, cutCommand)
}

func (c *chaos) restartEtcd() {
	c.etcd.Stop()
	c.wait(3 * c.brief.Lease / 2)
	c.etcd.Start()
}

// wipe also fails a reader, which then finds the files gone.
func (c *chaos) wipe() {
	p := c.before[fmt.Sprint("scan", c.random.IntN(c.brief.Shape.Batch))].host
	c.touch(func(task string, host *process) bool { return is(task, "scan") && host == p })
	c.cost = 1 + c.brief.Shape.Batch // the reader's failure, and each partition's
	require.NoError(c, os.RemoveAll(p.spill))
	c.tell(c.before["total0"].host, "total0")
	testbed.Eventually(c, "the reader has failed", func() bool { return c.snapshot()["total0"].attempt > c.before["total0"].attempt })
}
