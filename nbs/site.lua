-- Tidies what nbdev and pandoc make of the notebooks.

function Link(link)
  -- The project has no public address for nbdev's source links to point to.
  if link.target:match("blob/main/tsfast/") then return {} end
  -- Methods and private names may have no heading of their own, so link to their page.
  link.target = link.target:gsub("(%.html)#[%w_]+%.[%w_]+$", "%1"):gsub("(%.html)#_[%w_]*$", "%1")
  return link
end

function CodeBlock(block)
  if block.text:match("^def ") then
    block.text = block.text:gsub("collections%.abc%.", ""):gsub("typing%.", "")
  end
  return block
end

-- Without a maths font, browsers drop the combining dots that MathML uses for derivatives.
function Math(math)
  math.text = math.text:gsub("\\dot(%A)", "\\overset{\\mathbf{.}}%1"):gsub("\\ddot(%A)", "\\overset{\\mathbf{..}}%1")
  return math
end
