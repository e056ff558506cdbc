package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/headrace/headrace/pool"
)

func Example() {
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	local, err := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 2, Max: 10}))
	if err != nil {
		log.Fatal(err)
	}

	b, err := local.Get(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintf(b, "%d buffers of %d bytes", local.Size(), b.Cap())
	fmt.Printf("%s\n", b.Bytes())
	b.Release()

	fmt.Println("leaks:", budget.Close())
	// Output:
	// 10 buffers of 32768 bytes
	// leaks: <nil>
}

// Optional shares shrink to admit a new pool. Required ones do not.
func ExampleGlobal_NewLocal() {
	config := pool.DefaultConfig()
	config.Memory = 1 << 20 // 32 segments
	budget, _ := pool.NewGlobal(config)
	defer budget.Close()

	first, _ := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 4, Max: pool.Unlimited}))
	fmt.Println(first.Size())
	second, _ := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 12, Max: 12}))
	fmt.Println(first.Size(), second.Size())

	_, err := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 17, Max: 17}))
	if shortage, ok := errors.AsType[*pool.ShortageError](err); ok {
		fmt.Println(shortage.Needed, "needed,", shortage.Free, "free")
	}
	// Output:
	// 30
	// 18 12
	// 17 needed, 16 free
}

// A task finishes its record on overdraft, and waits before it takes the next.
func ExampleLocal_Available() {
	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	defer budget.Close()
	local, _ := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 1, Max: 1}))

	head, _ := local.TryGet()
	tail, _ := local.TryGet()
	fmt.Println("owed:", local.Stats().Overdraft, "available:", local.IsAvailable())

	go func() {
		head.Release()
		tail.Release()
	}()
	<-local.Available() // or in a select, beside timers and checkpoints
	fmt.Println("owed:", local.Stats().Overdraft, "available:", local.IsAvailable())
	// Output:
	// owed: 1 available: false
	// owed: 0 available: true
}

func ExampleSizing_Gate() {
	gate, _ := pool.DefaultSizing().Gate(100)
	fmt.Println(gate.Required, "required of", gate.Max, "with", gate.Exclusive, "for each channel")
	// Output: 201 required of 208 with 2 for each channel
}

func ExampleBuffersFor() {
	fmt.Println(pool.BuffersFor(320e6, time.Millisecond, 32<<10))
	// Output: 10
}

// A cache belongs to one goroutine.
func ExampleCache() {
	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	defer budget.Close()
	local, _ := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 8, Max: 8}))

	cache, _ := local.NewCache(4)
	defer cache.Close()
	for i := range 2 {
		b, _ := cache.Get(context.Background())
		fmt.Fprint(b, "record ", i)
		fmt.Printf("%s\n", b.Bytes())
		cache.Release(b)
	}
	// Output:
	// record 0
	// record 1
}
