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

// One partition's consumer gives up, and the other goes on until it is revoked.
func ExampleGroup() {
	config := restart.DefaultGroupConfig[int]()
	config.OnGiveUp = func(partition int, err error) { fmt.Println("partition", partition, "gave up:", err) }
	group, err := restart.NewGroup(context.Background(), config)
	if err != nil {
		panic(err)
	}
	_ = group.Start(0, func(context.Context) error { return restart.Permanent(errors.New("offset out of range")) })
	_ = group.Start(1, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	fmt.Println("partition 1 stopped:", group.Stop(context.Background(), 1))
	fmt.Println(group.Wait())
	// Unordered output:
	// partition 0 gave up: offset out of range
	// partition 1 stopped: <nil>
	// key 0: offset out of range
}
