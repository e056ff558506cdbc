package exchange_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/pool"
)

func Example() {
	ctx := context.Background()
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	if err != nil {
		panic(err)
	}
	writers, gates, err := exchange.Connect(budget, exchange.AllToAll(1, 2), exchange.DefaultConfig())
	if err != nil {
		panic(err)
	}

	var tasks errgroup.Group
	tasks.Go(func() error {
		w := writers[0]
		defer w.Close() // without Finish, the readers see a failure
		for word := range strings.FieldsSeq("water turns the old mill wheel") {
			if err := w.Write(ctx, len(word)%w.Targets(), []byte(word)); err != nil {
				return err
			}
		}
		return w.Finish()
	})
	words := make([][]string, len(gates))
	for i, g := range gates {
		tasks.Go(func() error {
			defer g.Close()
			for record, err := range g.Records(ctx) {
				if err != nil {
					return err
				}
				words[i] = append(words[i], string(record)) // a copy: the record is only lent
			}
			return nil
		})
	}
	fmt.Println(tasks.Wait(), words, budget.Close())
	// Output: <nil> [[mill] [water turns the old wheel]] <nil>
}

// exampleChannel returns both ends of one channel.
func exampleChannel() (*exchange.Writer, *exchange.Gate) {
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	if err != nil {
		panic(err)
	}
	writers, gates, err := exchange.Connect(budget, exchange.Pointwise(1, 1), exchange.DefaultConfig())
	if err != nil {
		panic(err)
	}
	return writers[0], gates[0]
}

func ExampleMemoryFor() {
	memory, err := exchange.MemoryFor(32<<10, exchange.DefaultConfig(), exchange.Pointwise(8, 8), exchange.AllToAll(8, 8))
	if err != nil {
		panic(err)
	}
	fmt.Printf("runs in %d KiB, and can use %d KiB\n", memory.Required>>10, memory.Full>>10)
	// Output: runs in 2816 KiB, and can use 8704 KiB
}

func ExampleWriter_TryWrite() {
	w, g := exampleChannel()
	defer w.Close()
	defer g.Close()

	record, taken := make([]byte, 1020), 0
	for w.TryWrite(0, record) == nil {
		taken++
	}
	fmt.Println("full after", taken, "records; available:", w.IsAvailable())

	for range 100 {
		if _, err := g.TryRead(); err != nil {
			panic(err)
		}
	}
	<-w.Available()
	fmt.Println("after some reads:", w.TryWrite(0, record))
	// Output:
	// full after 320 records; available: false
	// after some reads: <nil>
}

func ExampleWriter_AvailableBuffer() {
	ctx := context.Background()
	w, g := exampleChannel()
	defer w.Close()
	defer g.Close()

	if err := w.Write(ctx, 0, strconv.AppendInt(w.AvailableBuffer(0, 20), 1789, 10)); err != nil {
		panic(err)
	}
	w.Flush()
	record, err := g.Read(ctx)
	fmt.Println(string(record), err)
	// Output: 1789 <nil>
}

func ExampleWriter_WriteEvent() {
	ctx := context.Background()
	w, g := exampleChannel()
	defer w.Close()
	defer g.Close()

	if err := errors.Join(w.WriteEvent(ctx, exchange.All, []byte("12:00")), w.Finish()); err != nil {
		panic(err)
	}
	g.Handle(exchange.Handlers{Event: func(event []byte) error {
		fmt.Printf("watermark %s on channel %d\n", event, g.Source())
		return nil
	}})
	_, err := g.Read(ctx)
	fmt.Println(err)
	// Output:
	// watermark 12:00 on channel 0
	// EOF
}

func ExampleWriter_Fail() {
	w, g := exampleChannel()
	defer g.Close()

	w.Fail(errors.New("the source is gone"))
	_, err := g.Read(context.Background())
	if peer, ok := errors.AsType[*exchange.PeerError](err); ok {
		fmt.Printf("the %s failed: %v\n", peer.Side, peer.Cause)
	}
	// Output: the writer failed: the source is gone
}

func ExampleEncoder() {
	ctx := context.Background()
	w, g := exampleChannel()
	defer w.Close()
	defer g.Close()

	out := exchange.NewEncoder(w, binary.AppendVarint)
	in := exchange.NewDecoder(g, func(record []byte) (int64, error) {
		value, n := binary.Varint(record)
		if n <= 0 {
			return 0, errors.New("not a varint")
		}
		return value, nil
	})
	if err := errors.Join(out.Write(ctx, 0, -7), out.Write(ctx, 0, 1<<40), w.Finish()); err != nil {
		panic(err)
	}
	for value, err := range in.Values(ctx) {
		fmt.Println(value, err)
	}
	// Output:
	// -7 <nil>
	// 1099511627776 <nil>
}
