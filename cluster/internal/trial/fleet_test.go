//go:build unix

package trial

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/cluster/internal/testbed"
)

// A fleet is an etcd, some worker processes, and what they have said.
type fleet struct {
	testing.TB
	brief   brief
	etcd    *testbed.Etcd
	log     io.Writer
	workers []*process // that have not been ended
	started int

	mu    sync.Mutex
	tasks map[string]taskRun // the latest attempt of each
}

type process struct {
	name, spill string
	command     *exec.Cmd
	commands    io.Writer
	wait        func() error
	status      note // guarded by fleet.mu
}

type taskRun struct {
	host    *process
	attempt int
	// flowing is when it first was, and committed when it last did.
	flowing, committed time.Time
}

func newFleet(t testing.TB, shape Shape, workers int, lease time.Duration, log io.Writer) *fleet {
	f := &fleet{TB: t, etcd: testbed.StartEtcd(t), log: log, tasks: map[string]taskRun{}}
	f.brief = brief{Shape: shape, Etcd: f.etcd.Address, Store: t.TempDir(), Key: testbed.NewKey(t), Workers: workers, Lease: lease}
	f.refill()
	return f
}

// refill starts workers in place of those that were ended.
func (f *fleet) refill() {
	for len(f.workers) < f.brief.Workers {
		f.started++
		b := f.brief
		b.Name, b.Spill = fmt.Sprint("w", f.started), f.TempDir()
		encoded, err := json.Marshal(b)
		require.NoError(f, err)
		p := &process{name: b.Name, spill: b.Spill, command: exec.Command(os.Args[0])}
		p.command.Env, p.command.Stderr = append(os.Environ(), briefVariable+"="+string(encoded)), f.log
		p.commands, err = p.command.StdinPipe()
		require.NoError(f, err)
		notes, err := p.command.StdoutPipe()
		require.NoError(f, err)
		require.NoError(f, p.command.Start())
		var listening sync.WaitGroup
		listening.Go(func() { f.listen(p, json.NewDecoder(notes)) })
		p.wait = sync.OnceValue(func() error {
			listening.Wait()
			return p.command.Wait()
		})
		f.Cleanup(func() { f.bury(p) })
		f.workers = append(f.workers, p)
	}
}

func (f *fleet) listen(p *process, notes *json.Decoder) {
	for n := (note{}); notes.Decode(&n) == nil; n = (note{}) {
		f.mu.Lock()
		switch run := f.tasks[n.Task]; {
		case n.Task == "":
			p.status = n
		case n.Moment == due && n.Attempt > run.attempt:
			f.tasks[n.Task] = taskRun{attempt: n.Attempt}
		case n.Moment == Started && n.Attempt >= run.attempt:
			f.tasks[n.Task] = taskRun{host: p, attempt: n.Attempt}
		case n.Moment == Flowing && n.Attempt == run.attempt:
			run.flowing = n.At
			f.tasks[n.Task] = run
		case n.Moment == Committed && n.Attempt == run.attempt:
			run.committed = n.At
			f.tasks[n.Task] = run
		}
		f.mu.Unlock()
	}
}

func (f *fleet) snapshot() map[string]taskRun {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.tasks)
}

func (f *fleet) status(p *process) note {
	f.mu.Lock()
	defer f.mu.Unlock()
	return p.status
}

// awaitAgreement waits until every worker says that just they are there and all is started, and returns their leader.
func (f *fleet) awaitAgreement() (leader *process) {
	f.Helper()
	since := time.Now()
	testbed.Eventually(f, "the workers agree", func() bool {
		names := f.status(f.workers[0]).Workers
		for _, p := range f.workers {
			s := f.status(p)
			if s.At.Before(since) || s.Pending || !slices.Equal(s.Workers, names) || len(names) != len(f.workers) ||
				!slices.Contains(names, p.name) || s.Leads != (names[0] == p.name) {
				return false
			}
			if s.Leads {
				leader = p
			}
		}
		return true
	})
	return leader
}

func (f *fleet) signal(p *process, signal syscall.Signal) {
	require.NoError(f, p.command.Process.Signal(signal))
}

// bury kills a worker, unless it has ended, and forgets it.
func (f *fleet) bury(p *process) {
	_, _ = p.command.Process.Kill(), p.wait()
	f.workers = slices.DeleteFunc(f.workers, func(other *process) bool { return other == p })
}

func (f *fleet) tell(p *process, command string) {
	_, err := fmt.Fprintln(p.commands, command)
	require.NoError(f, err)
}
