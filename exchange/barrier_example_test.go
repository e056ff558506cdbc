package exchange_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/pool"
)

// An aligned barrier holds back the channel that is ahead, so that the sum is of
// exactly the records that came before it. Errors of writes are left out.
func ExampleWriter_Barrier() {
	ctx := context.Background()
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	writers, gates, err := exchange.Connect(budget, exchange.AllToAll(2, 1), exchange.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	defer gates[0].Close()

	for _, w := range writers {
		_ = w.Write(ctx, 0, []byte{1})
		_, _ = w.Barrier(exchange.Barrier{ID: 1, Mode: exchange.Aligned})
		_ = w.Write(ctx, 0, []byte{10})
		_ = w.Finish()
	}

	sum := 0
	gates[0].Handle(exchange.Handlers{
		Barrier: func(b exchange.Barrier, _ *exchange.Snapshot) error {
			fmt.Printf("checkpoint %d: %d\n", b.ID, sum)
			return nil
		},
	})
	for record, err := range gates[0].Records(ctx) {
		if err != nil {
			fmt.Println(err)
			return
		}
		sum += int(record[0])
	}
	fmt.Println("end:", sum)
	// Output:
	// checkpoint 1: 2
	// end: 22
}

// An unaligned barrier overtakes two records. After a crash they are replayed
// from the snapshots. Most errors are left out.
func ExampleSnapshot() {
	ctx := context.Background()
	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	connect := func() (*exchange.Writer, *exchange.Gate) {
		writers, gates, err := exchange.Connect(budget, exchange.AllToAll(1, 1), exchange.DefaultConfig())
		if err != nil {
			log.Fatal(err)
		}
		return writers[0], gates[0]
	}

	w, g := connect()
	_ = w.Write(ctx, 0, []byte("first"))
	_ = w.Write(ctx, 0, []byte("second"))
	atWriter, _ := w.Barrier(exchange.Barrier{ID: 1, Mode: exchange.Unaligned})
	var atGate *exchange.Snapshot
	g.Handle(exchange.Handlers{
		Barrier: func(b exchange.Barrier, snapshot *exchange.Snapshot) error {
			fmt.Println("checkpoint", b.ID)
			atGate = snapshot // saved later: it may need the gate to read on
			return nil
		},
	})
	record, _ := g.Read(ctx)
	fmt.Printf("read %s\n", record)

	var file bytes.Buffer
	_ = atWriter.Save(ctx, &file)
	_ = atGate.Save(ctx, &file)
	w.Close()
	g.Close()

	w, g = connect()
	defer g.Close()
	_ = w.Restore(&file)
	_ = g.Restore(&file)
	_ = w.Finish()
	for record, err := range g.Records(ctx) {
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Printf("replayed %s\n", record)
	}
	// Output:
	// checkpoint 1
	// read first
	// replayed first
	// replayed second
}

// A task that waits in Await, and not in Write, passes barriers on while its
// output is full. Most errors are left out.
func ExampleGate_Await() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	sources, ins, _ := exchange.Connect(budget, exchange.AllToAll(1, 1), exchange.DefaultConfig())
	outs, sinks, _ := exchange.Connect(budget, exchange.AllToAll(1, 1), exchange.DefaultConfig())
	source, in, out, sink := sources[0], ins[0], outs[0], sinks[0]
	defer func() { source.Close(); in.Close(); out.Close(); sink.Close() }()

	for out.IsAvailable() { // the sink does not read
		_ = out.Write(ctx, 0, make([]byte, 1024))
	}
	_, _ = source.Barrier(exchange.Barrier{ID: 1, Mode: exchange.Unaligned})

	in.Handle(exchange.Handlers{
		Barrier: func(b exchange.Barrier, _ *exchange.Snapshot) error {
			fmt.Printf("passing barrier %d on; room to write: %v\n", b.ID, out.IsAvailable())
			defer stop()
			_, err := out.Barrier(b)
			return err
		},
		Aborted: out.CancelBarrier,
	})
	fmt.Println(in.Await(ctx, out.Available()))
	// Output:
	// passing barrier 1 on; room to write: false
	// context canceled
}
