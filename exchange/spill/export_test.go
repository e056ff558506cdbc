package spill

import "os"

// Redirect has a partition that nothing has been written to write to another file.
func (p *Partition) Redirect(file *os.File) error {
	old := p.drain.batch.file
	p.drain.batch.file = file
	return old.Close()
}
