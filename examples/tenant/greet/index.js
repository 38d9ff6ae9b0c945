/** @param {{request: {query: {name?: string}}}} context */
module.exports = async ({ request }) => ({
  status: 200,
  headers: { "Content-Type": "text/plain" },
  body: `${process.env.GREETING}, ${request.query.name ?? "world"}!\n`,
});
