package restart_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headrace/headrace/restart"
)

func ExampleRun() {
	strategy := restart.FixedDelay{Attempts: 3, Delay: time.Millisecond}
	consume := func(ctx context.Context) error {
		if restart.Attempt(ctx) < 3 {
			return errors.New("broker unreachable")
		}
		return nil
	}
	err := restart.Run(context.Background(), strategy, consume, restart.OnRestart(func(e restart.Event) {
		fmt.Printf("attempt %d: %v; restarting in %v\n", e.Attempt, e.Err, e.Delay)
	}))
	fmt.Println(err)
	// Output:
	// attempt 1: broker unreachable; restarting in 1ms
	// attempt 2: broker unreachable; restarting in 1ms
	// <nil>
}

func ExamplePermanent() {
	err := restart.Run(context.Background(), restart.DefaultExponential(), func(context.Context) error {
		return restart.Permanent(errors.New("no such topic"))
	})
	fmt.Println(err)
	// Output: no such topic
}

func ExampleMerge() {
	state := restart.Merge(restart.FixedDelay{Attempts: 1, Delay: time.Second}).NewState()
	start := time.Now()
	for _, at := range []time.Duration{0, 400 * time.Millisecond, time.Minute} {
		fmt.Printf("%+v\n", state.Fail(start.Add(at)))
	}
	// Output:
	// {Restart:true Delay:1s Merged:false}
	// {Restart:true Delay:600ms Merged:true}
	// {Restart:false Delay:0s Merged:false}
}

func ExampleDelayFunc() {
	strategy := restart.DefaultExponential()
	strategy.Jitter = 0
	delay, err := restart.DelayFunc(strategy)
	if err != nil {
		panic(err)
	}
	fmt.Println(delay(1), delay(2), delay(3), delay(10_000))
	// Output: 1s 1.5s 2.25s 1m0s
}
