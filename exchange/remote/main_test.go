package remote_test

import (
	"testing"

	"go.uber.org/goleak"
)

// Fuzzing starts the signal loop, which never ends.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }
