package wordcount

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var programs = []struct{ impl, path string }{
	{"headrace", "github.com/headrace/headrace/examples/wordcount"},
	{"channels", "./channels"},
}

func output(b *testing.B, program string, args ...string) string {
	var stderr strings.Builder
	cmd := exec.CommandContext(b.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(b, err, stderr.String())
	return string(out)
}

// BenchmarkWordcount counts parts of the Go distribution's source. An op is one
// run, from the start of the process to its exit.
func BenchmarkWordcount(b *testing.B) {
	source, bin := filepath.Join(strings.TrimSpace(output(b, "go", "env", "GOROOT")), "src"), b.TempDir()
	for _, p := range programs {
		output(b, "go", "build", "-o", filepath.Join(bin, p.impl+".exe"), p.path)
	}
	for _, input := range []struct{ name, path string }{{"file", "fmt/print.go"}, {"package", "net"}, {"tree", "."}} {
		path, want := filepath.Join(source, input.path), ""
		for _, p := range programs {
			b.Run(input.name+"/impl="+p.impl, func(b *testing.B) {
				program := filepath.Join(bin, p.impl+".exe")
				if want == "" { // also brings the files into the page cache
					want = output(b, program, path)
					require.NotEmpty(b, want)
				}
				for b.Loop() {
					require.Equal(b, want, output(b, program, path))
				}
			})
		}
	}
}
