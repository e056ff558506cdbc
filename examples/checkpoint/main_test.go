package main

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestResumesFromACheckpoint(t *testing.T) {
	for mode := range modes {
		for _, debloat := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/debloat=%t", mode, debloat), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var out strings.Builder
					start := time.Now()
					require.NoError(t, run(t.Context(), mode, debloat, &out), &out)
					require.Regexp(t, `(?s)slow down.*simulated crash.*resumes with [1-9].*exactly once`, out.String())
					if debloat {
						require.Less(t, time.Since(start), 17*time.Second, &out)
					}
				})
			})
		}
	}
}

func TestUnknownMode(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), "eager", true, io.Discard), `-mode is "eager"`)
}
