package restart_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headrace/headrace/restart"
)

// schedule waits for each of its delays in turn, then gives up.
type schedule []time.Duration

func (s schedule) Validate() error         { return nil }
func (s schedule) NewState() restart.State { return &scheduleState{left: s} }

type scheduleState struct{ left schedule }

func (s *scheduleState) Fail(time.Time) restart.Decision {
	if len(s.left) == 0 {
		return restart.Decision{}
	}
	delay := s.left[0]
	s.left = s.left[1:]
	return restart.Decision{Restart: true, Delay: delay}
}

func ExampleStrategy() {
	err := restart.Run(context.Background(), schedule{0, time.Millisecond}, func(context.Context) error {
		return errors.New("disk full")
	})
	fmt.Println(err)
	// Output: gave up after attempt 3: disk full
}
