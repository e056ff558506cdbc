package checkpoint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/failover"
)

// Random jobs publish each record once. Their regions restart, their reports overtake
// each other, saving fails in doubt, and the process dies and comes back at another parallelism.
func TestEveryRecordIsCommittedOnce(t *testing.T) {
	completed, rescales := 0, 0
	for seed := range uint64(200) {
		m := newModel(t, seed)
		for step := 0; !m.hasEnded(); step++ {
			require.Less(t, step, 50_000, "seed %d does not end", seed)
			m.step()
		}
		var output []int
		for _, records := range m.published {
			output = append(output, records...)
		}
		slices.Sort(output)
		require.Equal(t, slices.Concat(ownRecords("a", 0, 1), ownRecords("b", 0, 1)), output, "seed %d", seed)
		m.checkNothingIsLeft()
		completed, rescales = completed+int(m.tracker.Stats().ID), rescales+m.rescales
	}
	assert.Greater(t, completed, 2000)
	assert.Greater(t, rescales, 50)
}

// In the model, a and b make records of their own, b after its input has ended, and c publishes them.
type model struct {
	t        *testing.T
	seed     uint64
	random   *rand.Rand
	now      time.Time
	disk     *memDisk
	store    *Folder
	faults   int
	rescales int

	published    map[int][]int // by transaction
	transactions int

	// These die with the process.
	graph   *failover.Graph
	archive *Archive
	tracker *Tracker
	tasks   []*modelTask // nil while their region is down
	later   []func()     // reports and work on the store, to be done in any order
}

type modelState struct {
	Left   []int
	Staged []transaction
}

type transaction struct {
	ID      int
	Barrier uint64
	Records []int
}

type modelTask struct {
	TaskState
	modelState
	inputs, outputs []*[]item
	orders          []Order
	open            []int
	trigger         uint64
	returned        bool
}

// An item is a record, a barrier or, with neither, the end.
type item struct {
	record  int
	barrier uint64
}

func ownRecords(operator string, index, parallelism int) (records []int) {
	span := map[string][2]int{"a": {1, 41}, "b": {41, 61}}[operator]
	for record := span[0]; record < span[1]; record++ {
		if record%parallelism == index {
			records = append(records, record)
		}
	}
	return records
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), now: epoch, disk: newMemDisk(), faults: 8, published: map[int][]int{}}
	m.store = &Folder{disk: m.disk}
	m.startProcess()
	return m
}

func (m *model) ok(err error) { require.NoError(m.t, err, "seed %d", m.seed) }

func (m *model) startProcess() {
	if m.graph == nil || m.random.IntN(2) == 0 {
		edge, width := []string{"=", "=", "*"}, func() int { return 1 + m.random.IntN(3) }
		m.graph = chain(m.t, fmt.Sprintf("a%d %s b%d %s c%d", width(), edge[m.seed%3], width(), edge[m.seed/3%3], width()))
	}
	config := DefaultConfig()
	config.Interval, config.Timeout, config.Keep, config.Tolerated = sec/2, 8*sec, 1+int(m.seed%2), 100
	archive, latest, err := OpenArchive(m.t.Context(), m.store, m.graph, config)
	m.ok(err)
	m.tracker, err = NewTracker(m.graph, config, latest)
	m.ok(err)
	if m.archive, m.tasks, m.later = archive, make([]*modelTask, m.graph.NumTasks()), nil; m.tracker.rescaled != nil {
		m.rescales++
	}
}

func (m *model) hasEnded() bool {
	return len(m.later) == 0 && !slices.ContainsFunc(m.tasks, func(t *modelTask) bool { return t == nil || !t.returned })
}

func (m *model) isFaulty(oneIn int) bool {
	if m.faults == 0 || m.random.IntN(oneIn) > 0 {
		return false
	}
	m.faults--
	return true
}

func (m *model) step() {
	m.now = m.now.Add(20 * time.Millisecond)
	i := failover.Task(m.random.IntN(len(m.tasks)))
	switch task, region := m.tasks[i], m.graph.RegionOf(i); {
	case m.isFaulty(400):
		m.disk.losePower(m.random, 0.5)
		m.startProcess()
	case task == nil:
		if m.random.IntN(8) == 0 {
			m.begin(region)
		}
	case m.isFaulty(200):
		m.tracker.Cancel(region, task.Attempt)
		for other := range m.graph.Tasks(region) {
			m.tasks[other] = nil
		}
	case len(m.later) > 0 && m.random.IntN(3) == 0:
		j := m.random.IntN(len(m.later))
		work := m.later[j]
		m.later = slices.Delete(m.later, j, j+1)
		work()
	case !task.returned:
		m.work(task)
	}
	m.decide()
}

func (m *model) decide() {
	d := m.tracker.Decide(m.now)
	for _, order := range d.Orders {
		if i, _ := m.graph.Task(order.Operator, order.Index); m.tasks[i] != nil && m.tasks[i].Attempt == order.Attempt {
			m.tasks[i].orders = append(m.tasks[i].orders, order)
		}
	}
	if d.Sweep != nil {
		m.later = append(m.later, func() { m.ok(m.archive.Sweep(m.t.Context(), d.Sweep)) })
	}
	if d.Save != nil {
		m.later = append(m.later, func() {
			if left := m.random.IntN(14); m.isFaulty(8) {
				m.disk.failWith(func(string) error { left--; return map[bool]error{true: errBoom}[left < 0] })
			}
			outcome := m.archive.Save(m.t.Context(), d.Save)
			m.disk.failWith(nil)
			m.later = append(m.later, func() { m.ok(m.tracker.Saved(m.now, outcome)) })
		})
	}
}

func (m *model) begin(region failover.Region) {
	attempt := m.archive.Attempts() + 1
	m.ok(m.archive.Reserve(m.t.Context(), attempt))
	restore, err := m.tracker.Begin(region, attempt)
	m.ok(err)
	for operator, tasks := range m.graph.Operators() {
		for i := range tasks.Tasks() {
			if m.graph.RegionOf(i) == region {
				m.tasks[i] = &modelTask{Operator: operator, Index: int(i - tasks.First), Attempt: attempt}
				m.restore(m.tasks[i], tasks.Len, restore)
			}
		}
	}
	for i := range m.graph.Tasks(region) {
		for link := range m.graph.Outputs(i) {
			for j := range link.Consumers.Tasks() {
				channel := new([]item)
				m.tasks[i].outputs, m.tasks[j].inputs = append(m.tasks[i].outputs, channel), append(m.tasks[j].inputs, channel)
			}
		}
	}
}

func (m *model) restore(task *modelTask, parallelism int, restore Restore) {
	states, finished := restore.For(task.Operator, task.Index)
	if states == nil {
		task.Left = ownRecords(task.Operator, task.Index, parallelism)
	}
	for _, s := range states {
		state := modelState{Left: ownRecords(s.Operator, s.Index, len(states))}
		if s.Barrier > 0 {
			data, err := load(m.t, m.store, s.State)
			m.ok(err)
			m.ok(json.Unmarshal(data, &state))
		}
		for i := range state.Staged {
			state.Staged[i].Barrier = s.Barrier
		}
		isOthers := func(key int) bool { return restore.Rescaled && key%parallelism != task.Index }
		task.Left = append(task.Left, slices.DeleteFunc(state.Left, isOthers)...)
		task.Staged = append(task.Staged, slices.DeleteFunc(state.Staged, func(t transaction) bool { return isOthers(t.ID) })...)
	}
	if finished && !restore.Rescaled {
		task.State = states[0].State // to be reported again as it is
	}
}

func (m *model) work(task *modelTask) {
	isOpen := func(channel *[]item) bool { return len(*channel) == 0 || (*channel)[0] != item{} }
	switch {
	case len(task.orders) > 0 && m.random.IntN(2) == 0:
		m.obey(task)
	case task.Finished:
	case slices.ContainsFunc(task.inputs, isOpen):
		m.read(task)
	case task.trigger > task.Barrier:
		m.barrier(task, task.trigger)
	case len(task.Left) > 0:
		m.emit(task, task.Left[0])
		task.Left = task.Left[1:]
	default:
		task.Finished = true
		m.send(task, item{})
		m.report(task, finalBarrier)
	}
}

// obey drops an Abort, as the next barrier lets held channels go too.
func (m *model) obey(task *modelTask) {
	switch order := task.orders[0]; order.Kind {
	case Trigger:
		task.trigger = order.ID
	case Commit:
		if order.Final && !task.Finished {
			return // it is restored, and has yet to finish its writers
		}
		task.Staged = slices.DeleteFunc(task.Staged, func(t transaction) bool {
			if t.Barrier <= order.ID || order.Final {
				m.published[t.ID] = t.Records
			}
			return m.published[t.ID] != nil
		})
		task.returned = order.Final
	}
	task.orders = task.orders[1:]
}

// read takes a record or, if every channel is held or has ended, the lowest barrier.
func (m *model) read(task *modelTask) {
	var held []uint64
	for _, i := range m.random.Perm(len(task.inputs)) {
		switch channel := task.inputs[i]; {
		case len(*channel) == 0:
			return
		case (*channel)[0].record > 0:
			m.emit(task, (*channel)[0].record)
			*channel = (*channel)[1:]
			return
		case (*channel)[0].barrier > 0:
			held = append(held, (*channel)[0].barrier)
		}
	}
	for _, channel := range task.inputs {
		if (*channel)[0].barrier == slices.Min(held) {
			*channel = (*channel)[1:]
		}
	}
	if id := slices.Min(held); id == slices.Max(held) && id > task.Barrier {
		m.barrier(task, id)
	}
}

func (m *model) emit(task *modelTask, record int) {
	if task.outputs == nil {
		task.open = append(task.open, record)
		return
	}
	channel := task.outputs[record%len(task.outputs)]
	*channel = append(*channel, item{record: record})
}

func (m *model) send(task *modelTask, marker item) {
	for _, channel := range task.outputs {
		*channel = append(*channel, marker)
	}
}

func (m *model) barrier(task *modelTask, id uint64) {
	task.Barrier = id
	m.send(task, item{barrier: id})
	m.report(task, id)
}

var padding = bytes.Repeat([]byte(" "), MaxInline)

// report stages the task's output, and saves and reports its state some time later,
// even if its attempt is over by then.
func (m *model) report(task *modelTask, barrier uint64) {
	if task.open != nil {
		m.transactions++
		task.Staged, task.open = append(task.Staged, transaction{m.transactions, barrier, task.open}), nil
	}
	data, err := json.Marshal(task.modelState)
	m.ok(err)
	report := Report{TaskState: task.TaskState}
	if !task.Finished && m.isFaulty(100) {
		report.Declined = "no room"
	}
	m.later = append(m.later, func() {
		if report.State.Size() == 0 {
			m.ok(report.Save(m.t.Context(), m.store, func(w io.Writer) error {
				_, _ = w.Write(data)
				_, err := w.Write(padding[:len(padding)*(m.random.IntN(12)/11)])
				return err
			}))
		}
		m.later = append(m.later, func() { m.ok(m.tracker.Tell(m.now, report)) })
	})
}

func (m *model) checkNothingIsLeft() {
	m.ok(m.tracker.End(m.now))
	m.ok(m.archive.Sweep(m.t.Context(), m.tracker.horizon()))
	needed := []string{headName}
	for _, files := range m.archive.needs {
		needed = append(needed, files...)
	}
	for name := range m.disk.names {
		// A rescaled task may save a final state for a job that had ended already.
		if _, _, at, _ := parseStateName(name); at.barrier != finalBarrier && name != nextHeadName {
			require.Contains(m.t, needed, name, "seed %d", m.seed)
		}
	}
}
