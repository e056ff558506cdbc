// Barrier measures how long checkpoints take under back-pressure, in real time.
//
// Four sources deal 256 B records to four sinks. Each sink takes 200 KB/s for
// 30 s, then 20 KB/s for 50 s. One checkpoint runs at a time, and at most one
// starts in a second. Each is stored in a temporary folder. The scenario and the
// JSON lines are those of flink/BarrierBench.java: a "tick" each second, then a
// "checkpoint" for each that completed and a "summary" for each phase. Times are
// in milliseconds.
//
//	go run ./barrier [-remote] [-mode aligned|classic|debloat|unaligned] [-target 1s]
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"time"
)

func main() {
	s := scenario{drop: 30 * time.Second, end: 80 * time.Second}
	flag.BoolVar(&s.remote, "remote", false, "carry every channel over TCP on 127.0.0.1")
	flag.StringVar(&s.mode, "mode", "debloat", "aligned (no debloating), classic, debloat (the adaptive policy) or unaligned")
	flag.DurationVar(&s.target, "target", time.Second, "the debloating target")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := s.run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "barrier:", err)
		os.Exit(1)
	}
}
