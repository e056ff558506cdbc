// Tutorial runs the job of docs/tutorial.md in one process, for ten seconds.
//
//	tutorial FOLDER          keep checkpoints in memory
//	tutorial -resume FOLDER  keep them in the folder, and go on from the last
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/examples/tutorial/words"
)

func main() {
	resume := flag.Bool("resume", false, "keep checkpoints in the folder, and go on from the last")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: tutorial [-resume] FOLDER")
	}
	if err := run(context.Background(), flag.Arg(0), *resume); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, resume bool) error {
	out := filepath.Join(dir, "out")
	if err := os.MkdirAll(out, 0o750); err != nil {
		return err
	}
	job, err := words.New(out)
	if err != nil {
		return err
	}
	if !resume {
		return job.Run(ctx, nil)
	}
	store, err := checkpoint.OpenFolder(filepath.Join(dir, "checkpoints"))
	if err != nil {
		return err
	}
	return errors.Join(job.Run(ctx, store), store.Close())
}
