module.exports = {
  pageExtensions: ['mjs'],
  outputFileTracingRoot: __dirname,
};
