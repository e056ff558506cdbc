package dataflow

import (
	"context"
	"errors"
	"io"
)

// Operators has the code of each operator of a graph, by name.
type Operators map[string]Operator

// An Operator is the code that each of an operator's tasks runs. Make one with
// [Stateless] or [Stateful].
//
// Its function runs once for each attempt of each task. It returns nil when it has read
// all its input and written all its output, and must return soon after ctx ends. An error
// or a panic restarts the task's region, unless it is marked by restart.Permanent.
type Operator struct {
	instantiate        func(*Task) instance
	commit             func(context.Context, *Task, string) error
	stateful, rescales bool
	fault              error // for New to report
}

// An instance is an operator's code, bound to the state of one attempt of one task.
type instance struct {
	run   func(context.Context) error
	save  func(io.Writer) error
	load  func(io.Reader) error
	merge func(saved io.Reader, finished bool) error
}

var errNoFunction = errors.New("its function is nil")

// Stateless returns an operator that remembers nothing from one record to the next. If
// yours counts, joins, or holds records back in any variable, it needs [Stateful]. So does
// a source that takes checkpoints, as it must remember its place.
func Stateless(run func(ctx context.Context, t *Task) error) Operator {
	if run == nil {
		return Operator{fault: errNoFunction}
	}
	return Operator{instantiate: func(t *Task) instance {
		return instance{run: func(ctx context.Context) error { return run(ctx, t) }}
	}}
}

// Stateful returns an operator each of whose tasks keeps an S. Every checkpoint saves it,
// and run gets it restored. At first it is the zero S, with its maps made.
//
// It is saved with encoding/gob, and [New] refuses a type of which that would drop a part,
// such as an unexported field. To choose the format, or to stream a state that is larger
// than memory, give *S the methods Save(io.Writer) error and Load(io.Reader) error.
//
// When a job resumes with another parallelism for any operator, each task starts afresh,
// and rescale is called with the saved state of every task that its operator had. It copies
// this task's share into state; see [Task.Owns]. If finished is true, the task that saved
// it had returned, so whatever it writes at its end has been written. With a nil rescale,
// tasks keep their own states and this operator's parallelism cannot change.
func Stateful[S any](
	run func(ctx context.Context, t *Task, state *S) error,
	rescale func(t *Task, state, saved *S, finished bool) error,
) Operator {
	if run == nil {
		return Operator{fault: errNoFunction}
	}
	return Operator{stateful: true, rescales: rescale != nil, fault: checkState[S](), instantiate: func(t *Task) instance {
		state := newState[S]()
		return instance{
			run:  func(ctx context.Context) error { return run(ctx, t, state) },
			save: codecOf(state).Save,
			load: codecOf(state).Load,
			merge: func(r io.Reader, finished bool) error {
				saved := newState[S]()
				if err := codecOf(saved).Load(r); err != nil {
					return err
				}
				return rescale(t, state, saved, finished)
			},
		}
	}}
}

// WithCommit returns the operator with a function that publishes what its tasks give to
// [Task.Stage]. It is called with each, in order, once a checkpoint that covers it is durable.
//
// An error restarts the task, and a commit is repeated until a later checkpoint has recorded
// its success. So it must succeed if it has been done before, and in a cluster even if
// another process is doing it. It runs on the task's goroutine, between records. It also
// runs before and after the operator's function, or without it if the task had finished, so
// it must need nothing that the function sets up.
func (o Operator) WithCommit(commit func(ctx context.Context, t *Task, staged string) error) Operator {
	if o.commit = commit; commit == nil {
		o.fault = errors.Join(o.fault, errors.New("its commit function is nil"))
	}
	return o
}
