package main

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

func TestEachAcceptedBodyIsProcessed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, run(t.Context(), listener, load{connections: 50, duration: 300 * time.Millisecond}, &out))
	require.Regexp(t, `(?s)accepted +[1-9].*peak RSS.*exactly once`, out.String())
}

func TestTheBooksFindALostBodyAndAStrayOne(t *testing.T) {
	for _, change := range []int{+1, -1} {
		books := newBooks()
		books.enter(body{1, 100}, change)
		require.Error(t, books.check())
	}
}

func TestStatuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, err := pool.NewGlobal(pool.DefaultConfig())
		require.NoError(t, err)
		config := queue.DefaultConfig()
		config.Max, config.MaxRecordSize = 64<<10, 40_000
		q, err := queue.New(budget, config)
		require.NoError(t, err)
		defer q.Close()
		status := func(body io.Reader) int {
			response := httptest.NewRecorder()
			accept(q, patience)(response, httptest.NewRequest(http.MethodPost, "/", body))
			return response.Code
		}
		sized := func(size int) io.Reader { return bytes.NewReader(noise[:size]) }

		require.Equal(t, http.StatusRequestEntityTooLarge, status(sized(40_001)))
		require.Equal(t, http.StatusRequestEntityTooLarge, status(io.MultiReader(sized(40_001))), "with no length")
		require.Equal(t, http.StatusBadRequest, status(iotest.ErrReader(errors.New("reset"))))
		require.Equal(t, http.StatusAccepted, status(sized(40_000)))
		require.Equal(t, http.StatusTooManyRequests, status(sized(40_000)))
		q.Finish()
		require.Equal(t, http.StatusServiceUnavailable, status(sized(1)))
	})
}
