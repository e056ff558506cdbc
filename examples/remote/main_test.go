package main

import (
	"crypto/tls"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const asProgram = "REMOTE_EXAMPLE_AS_PROGRAM"

// TestMain lets the test binary stand in for the program, which starts copies of itself.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Setenv(asProgram, "1")
	os.Setenv("GORACE", "atexit_sleep_ms=0")
	m.Run()
}

func program(t *testing.T, args ...string) (string, error) {
	out, err := exec.CommandContext(t.Context(), os.Args[0], args...).CombinedOutput()
	return string(out), err
}

func TestSurvivesTheProducersDeath(t *testing.T) {
	t.Parallel()
	out, err := program(t, "-records", "100000", "-rate", "120000")
	require.NoError(t, err, out)
	require.Contains(t, out, "reconnecting")
	require.Regexp(t, `(?s)killing the producer.*sending from record [1-9]`, out)
	require.Contains(t, out, "each of 100000 records was counted exactly once")
}

func TestHalvesAloneTrustOnlyEachOther(t *testing.T) {
	t.Parallel()
	ours, theirs := filepath.Join(t.TempDir(), "ours"), filepath.Join(t.TempDir(), "theirs")
	producer, err := start(t.Context(), "listening on ", "-role", "producer", "-addr", "127.0.0.1:0", "-certs", ours, "-rate", "0")
	require.NoError(t, err)
	addr, ok := <-producer.cued
	require.True(t, ok)

	out, err := program(t, "-role", "consumer", "-addr", addr, "-certs", theirs)
	require.Error(t, err)
	require.Contains(t, out, "both halves need the same -certs")

	anonymous, err := loadTLS(ours, "consumer")
	require.NoError(t, err)
	anonymous.Certificates = nil
	socket, err := tls.Dial("tcp", addr, anonymous)
	require.NoError(t, err)
	defer socket.Close()
	_, err = socket.Read(make([]byte, 1))
	require.ErrorContains(t, err, "certificate required")

	out, err = program(t, "-role", "consumer", "-addr", addr, "-certs", ours, "-records", "50000")
	require.NoError(t, err, out)
	require.NoError(t, producer.wait())
}

func TestBadArguments(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		`-role is "both"`:     {"-role", "both"},
		"-records is 0":       {"-records", "0"},
		"unexpected argument": {"producer"},
		"missing port":        {"-role", "consumer", "-addr", "127.0.0.1", "-certs", filepath.Join(t.TempDir(), "new")},
	} {
		out, err := program(t, args...)
		require.Error(t, err)
		require.Contains(t, out, want)
	}
}
