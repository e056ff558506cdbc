package bench

import (
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"testing"
)

// recoverWorker times from kill -9 of one of three workers until every counter has had a
// record again, on the job of flink/RecoveryBench.java. Module cluster does that, in
// its package internal/trial, so that etcd stays out of this one.
func recoverWorker(b *testing.B) {
	if runtime.GOOS == "windows" {
		b.Skip("it needs signals")
	}
	out, err := exec.CommandContext(b.Context(), "go", "test", "-C", "../cluster", "-run=^$",
		"-bench=^BenchmarkRecovery$/^worker$", fmt.Sprintf("-benchtime=%dx", b.N), "./internal/trial").CombinedOutput()
	metrics := regexp.MustCompile(`([\d.]+) (ns/op|RSS-MB)`).FindAllStringSubmatch(string(out), -1)
	if err != nil || len(metrics) != 2 {
		b.Fatalf("%v\n%s", err, out)
	}
	for _, metric := range metrics {
		value, _ := strconv.ParseFloat(metric[1], 64)
		b.ReportMetric(value, metric[2])
	}
}
