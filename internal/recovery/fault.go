package recovery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// A Fault is an error, and all that the machine needs to know about it. It is
// made where the error happened, and does not change afterwards.
type Fault struct {
	// Err crosses a connection as its text, cut to [MaxText] characters. It is then
	// still permanent or secondary if it was, and wraps a LostError for each of Lost.
	Err error `json:"-"`
	// Lost are the partitions that it reports as lost.
	Lost []failover.Partition `json:",omitzero"`
	// Permanent means that no restart can help.
	Permanent bool `json:",omitzero"`
	// Secondary means a symptom of a failure elsewhere.
	Secondary bool `json:",omitzero"`
	// Echo means that it says nothing new, if its attempt has been cancelled.
	Echo bool `json:",omitzero"`
	// CutOff means that a neighbour of the task had gone away in mid-stream.
	CutOff bool `json:",omitzero"`
}

// MaxText bounds the text of an error that is sent. It has room for a stack trace.
const MaxText = 16 << 10

// Classify describes an error of code that ran under ctx. It calls the error's
// methods, which may panic.
func Classify(ctx context.Context, err error) *Fault {
	f := &Fault{Err: err, Lost: lostIn(err), Permanent: restart.IsPermanent(err)}
	// No other task will come with a better cause than a lost partition.
	f.Secondary = f.Lost == nil && IsSecondary(err)
	f.Echo = f.Secondary || errors.Is(err, context.Canceled) ||
		ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
	return f
}

// IsSecondary reports whether err says that the other side failed or went away.
func IsSecondary(err error) bool {
	marked, ok := errors.AsType[interface {
		error
		Secondary() bool
	}](err)
	return ok && marked.Secondary()
}

// lostIn returns the partition of every LostError in err's tree, where
// errors.As would find only the first.
func lostIn(err error) (partitions []failover.Partition) {
	for ; err != nil; err = errors.Unwrap(err) {
		switch err := err.(type) { //nolint:errorlint // this is the walk over wrapped errors
		case *failover.LostError:
			partitions = append(partitions, err.Partition)
		case interface{ Unwrap() []error }:
			for _, branch := range err.Unwrap() {
				partitions = append(partitions, lostIn(branch)...)
			}
		}
	}
	return partitions
}

type (
	faultFields Fault // without the methods
	sentFault   struct {
		Text string
		faultFields
	}
)

// MarshalJSON implements [json.Marshaler].
func (f *Fault) MarshalJSON() ([]byte, error) {
	return json.Marshal(sentFault{fmt.Sprintf("%.*v", MaxText, f.Err), faultFields(*f)})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (f *Fault) UnmarshalJSON(data []byte) error {
	var sent sentFault
	err := json.Unmarshal(data, &sent)
	*f = Fault(sent.faultFields)
	f.Err = &remoteError{sent}
	return err
}

// remoteError stands for an error of another process.
type remoteError struct{ sent sentFault }

func (e *remoteError) Error() string   { return e.sent.Text }
func (e *remoteError) Permanent() bool { return e.sent.Permanent }
func (e *remoteError) Secondary() bool { return e.sent.Secondary }

func (e *remoteError) Unwrap() (lost []error) {
	for _, p := range e.sent.Lost {
		lost = append(lost, &failover.LostError{Partition: p})
	}
	return lost
}
