module github.com/headrace/headrace/adapters/watermill

go 1.27.0

require (
	github.com/ThreeDotsLabs/watermill v1.5.1
	github.com/headrace/headrace v0.0.0-20270109095802-acc022140721
	github.com/stretchr/testify v1.12.1
	golang.org/x/sync v0.25.0
)

require (
	github.com/google/uuid v1.6.0 // indirect
	github.com/lithammer/shortuuid/v3 v3.0.7 // indirect
	github.com/oklog/ulid v1.3.1 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
)

replace github.com/headrace/headrace => ../../
