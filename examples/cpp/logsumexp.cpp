// logsumexp of each row of a matrix, and its gradient, in msgpack. Assumes a little-endian host.
//   g++ -std=c++17 -DMSGPACK_NO_BOOST logsumexp.cpp -lcurl -o logsumexp
#include <curl/curl.h>

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <msgpack.hpp>
#include <stdexcept>
#include <string>
#include <vector>

struct Tensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<char> data;  // packed as a bin
  MSGPACK_DEFINE_MAP(dtype, shape, data);
};

struct Forward {
  Tensor x;
  int axis;
  MSGPACK_DEFINE_MAP(x, axis);
};

struct Grad {
  Tensor x, out_grad;
  int axis;
  MSGPACK_DEFINE_MAP(x, out_grad, axis);
};

using Reply = std::map<std::string, Tensor>;

Tensor tensor(const std::vector<int64_t>& shape, const std::vector<float>& values) {
  auto bytes = reinterpret_cast<const char*>(values.data());
  return {"float32", shape, {bytes, bytes + values.size() * sizeof(float)}};
}

void print(const Reply& reply, const std::string& name) {
  const auto& data = reply.at(name).data;
  std::vector<float> values(data.size() / sizeof(float));
  std::memcpy(values.data(), data.data(), data.size());
  std::cout << name;
  for (float value : values) std::cout << ' ' << value;
  std::cout << '\n';
}

std::string variable(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value && *value ? value : fallback;
}

size_t append(char* bytes, size_t, size_t size, void* text) {
  static_cast<std::string*>(text)->append(bytes, size);
  return size;
}

template <class Fields>
Reply call(const std::string& route, const Fields& fields) {
  msgpack::sbuffer body;
  msgpack::pack(body, fields);
  std::string url = variable("GRADWIRE_URL", "http://localhost:8000") + "/v1/ops/" + route;
  std::string key = "Authorization: Bearer " + variable("GRADWIRE_API_KEY", "");
  curl_slist* headers = curl_slist_append(nullptr, "Content-Type: application/msgpack");
  headers = curl_slist_append(headers, key.c_str());

  std::string reply;
  long status = 0;
  CURL* curl = curl_easy_init();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
  CURLcode result = curl_easy_perform(curl);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  curl_easy_cleanup(curl);
  curl_slist_free_all(headers);

  if (result != CURLE_OK) throw std::runtime_error(curl_easy_strerror(result));
  if (status != 200) throw std::runtime_error(std::to_string(status) + ": " + reply);
  return msgpack::unpack(reply.data(), reply.size())->as<Reply>();
}

int main() try {
  std::cout.precision(9);
  Tensor x = tensor({2, 3}, {1, 2, 3, 4, 6, 8});
  print(call("logsumexp/forward", Forward{x, 1}), "out");
  print(call("logsumexp/grad", Grad{x, tensor({2}, {1, 2}), 1}), "x_grad");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
