package main

func Example() {
	main()
	// Unordered output:
	// order 1000 from north
	// order 2000 from north
	// order 3000 from north
	// order 4000 from north
	// order 5000 from north
}
