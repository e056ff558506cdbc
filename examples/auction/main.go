// Auction joins bids to auctions, and adds them up in windows of event time, in the
// folder out of -dir. Kill it, and it resumes at any parallelism. It ends by checking the results.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/dataflow"
	"github.com/headrace/headrace/examples/auction/job"
)

func main() {
	var o job.Options
	flag.StringVar(&o.Dir, "dir", "", "the `folder` for checkpoints and output (default: a temporary one)")
	flag.Int64Var(&o.Events, "events", 10_000_000, "how many bids and auctions to generate")
	flag.IntVar(&o.Parallelism, "parallelism", 2, "the tasks of each operator after the source")
	flag.Int64Var(&o.Rate, "rate", 0, "events a second (default: as fast as it goes)")
	if flag.Parse(); o.Events < 0 || o.Rate < 0 || flag.NArg() > 0 {
		log.Fatal("auction: want only flags, and -events and -rate of 0 or more")
	}
	if err := run(o); err != nil {
		log.Fatal("auction: ", err)
	}
	log.Printf("the results of %d events are exact", o.Events)
}

func run(o job.Options) (err error) {
	if o.Dir == "" {
		if o.Dir, err = os.MkdirTemp("", "auction"); err != nil {
			return err
		}
		defer os.RemoveAll(o.Dir)
	}
	config := dataflow.DefaultConfig()
	config.Checkpoint.Interval, config.Pool.Memory = 100*time.Millisecond, 1<<30 // a limit, used only as needed
	auction, err := job.New(o, config)
	if err != nil {
		return err
	}
	folder, err := checkpoint.OpenFolder(filepath.Join(o.Dir, "checkpoints"))
	if err != nil {
		return err
	}
	go func() {
		for range time.Tick(time.Second / 2) {
			s := auction.Stats()
			log.Printf("event %d of %d, checkpoint %d, bottleneck: %s", max(0, s.Tasks[0].Watermark), o.Events, s.Checkpoints.ID, cmp.Or(s.Bottleneck, "none"))
		}
	}()
	if err := errors.Join(auction.Run(context.Background(), folder), folder.Close()); err != nil {
		return err
	}
	return job.Check(o.Dir, o.Events)
}
