package checkpoint

import (
	"errors"
	"fmt"

	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/restart"
)

// No restart cures these, and [restart.IsPermanent] says so.
var (
	// ErrDamaged reports a stored file that is missing, cut short or changed.
	ErrDamaged = restart.Permanent(errors.New("damaged checkpoint"))
	// ErrMismatch reports a checkpoint that the job cannot resume from: one of another
	// graph or a later format, or with data in flight at another parallelism.
	ErrMismatch = restart.Permanent(errors.New("the checkpoint does not fit"))
)

// ErrLocked reports a folder that is open already, in this process or another.
var ErrLocked = errors.New("another run is using the folder")

func damaged(file, format string, args ...any) error {
	return fmt.Errorf("%w: file %q %s", ErrDamaged, file, fmt.Sprintf(format, args...))
}

func reusedAttempt(region failover.Region, attempt, last int) error {
	return restart.Permanent(fmt.Errorf("checkpoint: attempt %d of region %d cannot follow attempt %d: "+
		"numbers must grow, also from run to run (see supervisor.Config.PriorAttempts)", attempt, region, last))
}

func mismatch(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMismatch, fmt.Sprintf(format, args...))
}
