package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
)

// Handler answers with a short code for whatever follows the route's prefix.
func Handler(w http.ResponseWriter, r *http.Request) {
	sum := sha256.Sum256([]byte(r.URL.Path))
	fmt.Fprintf(w, "%x\n", sum[:4])
}
