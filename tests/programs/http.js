// http.js serve|fetch FILE: an HTTP server for FILE on port 7080, and a client that checks it.
const fs = require('fs');
const http = require('http');

const [mode, file] = process.argv.slice(2);
const data = fs.readFileSync(file);
const address = { host: '127.0.0.1', port: 7080 };

// Every fourth request is abandoned when its first bytes arrive.
function fetchOnce(number) {
  return new Promise((resolve, reject) => {
    http.get({ ...address, agent: false }, (response) => {
      const chunks = [];
      if (number % 4 === 0) {
        response.destroy();
        resolve();
      }
      response.on('data', (chunk) => chunks.push(chunk));
      response.on('error', reject);
      response.on('end', () =>
        Buffer.concat(chunks).equals(data) ? resolve() : reject(new Error('wrong data')));
    }).on('error', reject);
  });
}

async function fetchMany() {
  for (let round = 0; round < 10; round++)
    await Promise.all(Array.from({ length: 10 }, (_, number) => fetchOnce(number)));
}

if (mode === 'serve')
  http.createServer((request, response) => response.end(data)).listen(address);
else
  fetchMany();
