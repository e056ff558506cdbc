package exchange

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/headrace/headrace/internal/channel"
	"github.com/headrace/headrace/internal/signal"
)

var (
	// ErrClosed reports the use of a writer or gate that has been closed or finished.
	// Inside a [PeerError], it says that the other side closed before the end of the stream.
	ErrClosed = errors.New("closed")
	// ErrWouldBlock is what TryWrite and TryRead return where Write and Read would wait.
	ErrWouldBlock = errors.New("would block")
	// ErrRecordTooLarge reports a record over Config.MaxRecordSize, or one that
	// TryWrite can never hold at once.
	ErrRecordTooLarge = errors.New("record is too large")
	// ErrAbandoned tells a reader of pieces that the writer gave the record up.
	ErrAbandoned = errors.New("record was abandoned by its writer")
	// ErrAborted reports a snapshot whose checkpoint will not complete.
	ErrAborted = channel.ErrSkipped
	// ErrBadSnapshot reports a snapshot that is damaged, cut short, or made for something else.
	ErrBadSnapshot = channel.ErrBadSnapshot
)

// A PeerError reports that the other end of a channel failed or closed early.
type PeerError struct {
	// Side is "writer" or "reader".
	Side string
	// Cause is what that side gave to Fail, or ErrClosed. From another process,
	// its text arrives, and whether it is permanent or reports a lost partition.
	Cause error
	// Remote names the channel and the peer's address, if that side is in another process.
	Remote string
}

func (e *PeerError) Error() string {
	text := fmt.Sprintf("the channel's %s went away: %v", e.Side, e.Cause)
	if e.Remote != "" {
		text = fmt.Sprintf("the %s of %s went away: %v", e.Side, e.Remote, e.Cause)
	}
	switch {
	case e.Cause != ErrClosed: //nolint:errorlint // a wrapped one has more to say
		return text
	case e.Side == "writer":
		return text + " before Finish"
	}
	return text + " before the end of the stream"
}

func (e *PeerError) Unwrap() error { return e.Cause }

// Secondary tells a supervisor that this is a symptom of a failure elsewhere.
func (e *PeerError) Secondary() bool { return true }

// failureCause returns the error to keep for a cause given to Fail.
func failureCause(cause error) error { return signal.NotEOF(cmp.Or(cause, ErrClosed)) }

func tooLarge(size, limit int) error {
	return fmt.Errorf("%w: %d bytes, and Config.MaxRecordSize is %d", ErrRecordTooLarge, size, limit)
}
