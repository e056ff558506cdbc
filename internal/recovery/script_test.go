package recovery_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/internal/recovery"
	"github.com/headrace/headrace/restart"
)

const sec = time.Second

var (
	epoch   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	errBoom = errors.New("boom")
	errGone = errors.New("the lease ran out")
)

type brokenChannel struct{}

func (brokenChannel) Error() string   { return "channel broken" }
func (brokenChannel) Secondary() bool { return true }

// sent returns what arrives when a value crosses a connection.
func sent[T any](t *testing.T, value T) (arrived T) {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &arrived))
	return arrived
}

func fault(err error) *recovery.Fault {
	if err == nil {
		return nil
	}
	return recovery.Classify(context.Background(), err)
}

// script plays a leader's part. A part is written region#attempt@worker.
type script struct {
	*recovery.Machine
	t      *testing.T
	graph  *failover.Graph
	config recovery.Config
	now    time.Time
	// workers are those that can be given tasks. Index i of each operator goes to the ith, in rotation.
	workers []recovery.Worker
	needed  int // workers
	saved   recovery.History
	parts   map[string][]failover.Task
}

// newScript runs operators a and b on workers 1 and 2, with three restarts of a second each.
func newScript(t *testing.T, a, b int, pattern failover.Pattern, exchange failover.Exchange, adjust ...func(*recovery.Config)) *script {
	var builder failover.Builder
	builder.Operator("a", a)
	builder.Operator("b", b)
	builder.Connect("a", "b", pattern, exchange)
	return scriptOf(t, &builder, adjust...)
}

func scriptOf(t *testing.T, builder *failover.Builder, adjust ...func(*recovery.Config)) *script {
	graph, err := builder.Build()
	require.NoError(t, err)
	s := &script{t: t, graph: graph, now: epoch, workers: []recovery.Worker{1, 2}, needed: 1, parts: map[string][]failover.Task{}}
	s.config = recovery.Config{
		Strategy: restart.FixedDelay{Attempts: 3, Delay: sec}, Planner: failover.Regional{},
		Grace: 30 * sec, CauseWait: 3 * sec, Place: s.place, OnlyTrouble: true,
	}
	for _, f := range adjust {
		f(&s.config)
	}
	s.elect()
	return s
}

// elect replaces the machine with one that knows only what was saved.
func (s *script) elect() {
	s.config.History = s.saved
	s.Machine = recovery.New(s.graph, s.config)
}

func (s *script) place(r failover.Region) (workers []recovery.Worker, _ error) {
	if len(s.workers) < s.needed {
		return nil, fmt.Errorf("%d of %d workers", len(s.workers), s.needed)
	}
	for t := range s.graph.Tasks(r) {
		_, index := s.graph.Locate(t)
		workers = append(workers, s.workers[index%len(s.workers)])
	}
	return workers, nil
}

func partName(id recovery.PartID) string {
	return fmt.Sprintf("%d#%d@%d", id.Region, id.Attempt, id.Worker)
}

func (s *script) tell(r recovery.Report) {
	s.t.Helper()
	require.NoError(s.t, s.Tell(s.now, sent(s.t, r)))
}

// report tells the machine the same of each of the parts.
func (s *script) report(parts string, r recovery.Report) {
	s.t.Helper()
	for name := range strings.FieldsSeq(parts) {
		_, err := fmt.Sscanf(name, "%d#%d@%d", &r.Region, &r.Attempt, &r.Worker)
		require.NoError(s.t, err)
		s.tell(r)
	}
}

func (s *script) setUp(parts string) { s.report(parts, recovery.Report{Kind: recovery.SetUpReturned}) }
func (s *script) ended(parts string) { s.report(parts, recovery.Report{Kind: recovery.PartEnded}) }

// returned reports that the ith task of a part has.
func (s *script) returned(part string, i int, err error) {
	s.report(part, recovery.Report{Kind: recovery.TaskReturned, Task: s.parts[part][i], Fault: fault(err)})
}

// finish reports all that is left to report of parts that succeed.
func (s *script) finish(parts string) {
	s.setUp(parts)
	for part := range strings.FieldsSeq(parts) {
		for i := range s.parts[part] {
			s.returned(part, i, nil)
		}
	}
	s.ended(parts)
}

func (s *script) remove(w recovery.Worker, kind recovery.ReportKind) {
	s.workers = slices.DeleteFunc(s.workers, func(other recovery.Worker) bool { return other == w })
	s.tell(recovery.Report{Kind: kind, Worker: w, Fault: fault(errGone)})
}

func (s *script) join(w recovery.Worker) {
	s.workers = append(s.workers, w)
	s.tell(recovery.Report{Kind: recovery.WorkersChanged})
}

// after checks that the machine's next deadline is d away, and moves the time there.
func (s *script) after(d time.Duration) {
	s.t.Helper()
	at, _ := s.Deadline()
	require.Equal(s.t, d, at.Sub(s.now), "the next deadline")
	s.now = at
}

// expect ends the turn, and checks its answers.
func (s *script) expect(want ...string) {
	s.t.Helper()
	s.Expire(s.now)
	s.Decide(s.now)
	var got []string
	for _, answer := range s.Answers() {
		got = append(got, s.carryOut(answer))
	}
	require.Equal(s.t, want, got)
}

func (s *script) carryOut(answer recovery.Answer) string {
	event := answer.Event
	answer = sent(s.t, answer)
	name := partName(answer.PartID)
	switch answer.Kind {
	case recovery.Start:
		require.GreaterOrEqual(s.t, s.saved.Attempts, answer.Attempt, "the number is saved before it is used")
		for i, t := range slices.Collect(s.graph.Tasks(answer.Region)) {
			if answer.Layout == nil || answer.Layout.Workers[i] == answer.Worker {
				s.parts[name] = append(s.parts[name], t)
			}
		}
		return "start " + name
	case recovery.Cancel:
		return fmt.Sprintf("cancel %s: %v", name, answer.Cause.Err)
	case recovery.Proceed:
		return fmt.Sprintf("proceed %s: %s", name, s.graph.Name(answer.Task))
	case recovery.Save:
		s.saved = sent(s.t, s.History())
		return "save"
	}
	switch e := event.(type) {
	case recovery.Failed:
		return fmt.Sprint(map[bool]string{false: "failed: ", true: "stale: "}[e.Stale], e.Err)
	case recovery.RestartPlanned:
		return fmt.Sprintf("restart %d tasks in %v%s", len(e.Plan.Tasks()), e.Delay, map[bool]string{true: ", free"}[e.Merged])
	}
	return strings.TrimPrefix(fmt.Sprintf("%T%v", event, event), "recovery.")
}

func (s *script) result() string {
	ended, err := s.Result()
	return fmt.Sprint(ended, " ", err)
}

func (s *script) stats() string {
	ledger := recovery.NewLedger(s.graph)
	s.Publish(&ledger)
	return fmt.Sprint(ledger.Stats(s.now))
}
