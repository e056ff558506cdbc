package overdraft_test

import (
	"fmt"

	"github.com/headrace/headrace/overdraft"
)

func Example() {
	account, _ := overdraft.New(2)
	fmt.Println(account.Borrow(), account.Borrow(), account.Borrow())
	account.Repay()
	fmt.Println("owed:", account.Owed(), "peak:", account.Peak())
	// Output:
	// true true false
	// owed: 1 peak: 2
}
