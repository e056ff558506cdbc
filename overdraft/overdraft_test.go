package overdraft_test

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/overdraft"
)

func newAccount(t *testing.T, limit int) *overdraft.Account {
	t.Helper()
	account, err := overdraft.New(limit)
	require.NoError(t, err)
	return account
}

func TestNegativeLimit(t *testing.T) {
	_, err := overdraft.New(-1)
	assert.EqualError(t, err, "Overdraft is -1, want 0 or more")
}

func TestAgainstModel(t *testing.T) {
	for limit := range 7 {
		account, random := newAccount(t, limit), rand.New(rand.NewPCG(uint64(limit), 0))
		var owed, peak int
		for step := range 500 {
			switch dice := random.IntN(10); {
			case dice < 5:
				require.Equal(t, owed < limit, account.Borrow())
				if owed < limit {
					owed++
					peak = max(peak, owed)
				}
			case dice < 9:
				require.Equal(t, owed > 0, account.Repay())
				owed = max(0, owed-1)
			default:
				held, size := random.IntN(12), random.IntN(12)
				account.Rebase(held, size)
				owed = max(0, held-size)
			}
			require.Equal(t, []any{owed, peak, owed < limit}, []any{account.Owed(), account.Peak(), account.CanBorrow()},
				"limit %d, step %d", limit, step)
		}
	}
}

func TestDebtDoesNotOverflow(t *testing.T) {
	account := newAccount(t, math.MaxInt)
	account.Rebase(math.MaxInt, 0)
	assert.False(t, account.Borrow())
	assert.Equal(t, math.MaxInt32, account.Owed())
}

func TestConcurrentBorrowersKeepTheLimit(t *testing.T) {
	const limit = 3
	account := newAccount(t, limit)
	var lent atomic.Int32
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 5000 {
				borrowed := 0
				for ; account.Borrow(); borrowed++ {
					if lent.Add(1) > limit {
						t.Error("lent more than the limit")
					}
				}
				for range borrowed {
					if lent.Add(-1); !account.Repay() {
						t.Error("a debt was lost")
					}
				}
			}
		})
	}
	group.Wait()
	assert.Zero(t, account.Owed())
	assert.Equal(t, limit, account.Peak())
}
