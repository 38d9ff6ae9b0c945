module shorten

go 1.22
