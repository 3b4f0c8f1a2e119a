-- Errors and coroutines use longjmp, and the interpreter dispatches by computed goto.
local size = tonumber(arg[1] or 200)
local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
local words, caught, sum = {}, 0, 0
for i = 1, size do
  words[#words + 1] = string.format("%x-%s", i * 7919 % 1009, ("ab"):rep(i % 5))
  if not pcall(function() if i % 7 == 0 then error({code = i}) end end) then caught = caught + 1 end
  for j = 1, 40 do sum = (sum + i * j // 3) % 65521 end
  sum = sum + fibonacci(i % 9)
end
table.sort(words, function(a, b) return a > b end)
local squares = coroutine.wrap(function() for i = 1, 20 do coroutine.yield(i * i) end end)
for _ = 1, 20 do sum = sum + squares() end
print(caught, sum, #table.concat(words):gsub("(%x)%-", "%1"), words[1], load("return 6 * 7")())
